//! The frames of a stopped thread, by the unwind tables in its process's memory.

use std::collections::HashMap;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, NativeEndian, RegisterRule, UnwindContext, UnwindSection,
};
use heaplapse_trace::{Memory, Registers, SIGNAL_RETURN_CODE};

use crate::arch::{self, RETURN_ADDRESS};
use crate::module::Module;
use crate::process::Process;

/// Beyond this many, a stack counts as lost.
const MOST_FRAMES: usize = 1024;

pub(crate) struct Stack {
    /// Where each frame goes on, innermost first.
    pub(crate) frames: Vec<u64>,
    pub(crate) is_in_handler: bool,
    /// The stack pointer of the last frame, unless that is known to be the outermost.
    pub(crate) lost_at: Option<u64>,
}

/// How to get from a frame to its caller's.
#[derive(Clone)]
enum Rule {
    /// The caller's stack pointer is a register and an offset, and these lie at offsets from that.
    Call {
        base: usize,
        offset: i64,
        saved: Vec<(usize, i64)>,
    },
    Signal,
    Outermost,
    Unknown,
}

/// Reads a page at a time, since hundreds of threads may be waiting.
struct StackReader<'a> {
    memory: &'a Memory,
    start: u64,
    page: Vec<u8>,
}

impl StackReader<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let page = address & !(arch::PAGE - 1);
        if page != self.start {
            self.page = self.memory.bytes(page, arch::PAGE as usize).ok()?;
            self.start = page;
        }
        Some(u64::from_ne_bytes(*self.page.get((address - page) as usize..)?.first_chunk()?))
    }
}

#[derive(Default)]
pub(crate) struct Unwinder {
    /// By the address in a frame, and whether that is a return address.
    rules: HashMap<(u64, bool), Rule>,
}

impl Unwinder {
    pub(crate) fn stack(&mut self, start: &Registers, process: &Process) -> Stack {
        let mut registers = [start.next_pc(); RETURN_ADDRESS + 1];
        registers[..RETURN_ADDRESS].copy_from_slice(&start.words());
        let (mut frames, mut is_in_handler, mut has_called) = (Vec::new(), false, false);
        let mut reader = StackReader { memory: &process.memory, start: 0, page: Vec::new() };
        loop {
            let (pc, sp) = (registers[RETURN_ADDRESS], registers[Registers::SP]);
            frames.push(pc);
            let rule = self.rules.entry((pc, has_called)).or_insert_with(|| rule_at(pc, has_called, process));
            let caller = match rule {
                Rule::Outermost => return Stack { frames, is_in_handler, lost_at: None },
                Rule::Unknown => None,
                Rule::Signal => arch::interrupted_registers(sp, &process.memory),
                Rule::Call { base, offset, saved } => {
                    let caller_sp = registers[*base].wrapping_add_signed(*offset);
                    let mut caller = registers;
                    caller[Registers::SP] = caller_sp;
                    let mut restore = |&(register, offset): &(usize, i64)| {
                        caller[register] = reader.word(caller_sp.wrapping_add_signed(offset))?;
                        Some(())
                    };
                    saved.iter().try_for_each(&mut restore).filter(|()| caller_sp > sp).map(|()| caller)
                }
            };
            has_called = !matches!(rule, Rule::Signal);
            is_in_handler |= !has_called;
            match caller.filter(|_| frames.len() < MOST_FRAMES) {
                Some(caller) => registers = caller,
                None => return Stack { frames, is_in_handler, lost_at: Some(sp) },
            }
        }
    }
}

fn rule_at(pc: u64, has_called: bool, process: &Process) -> Rule {
    if process.memory.bytes(pc, SIGNAL_RETURN_CODE.len()).is_ok_and(|code| code == SIGNAL_RETURN_CODE) {
        return Rule::Signal;
    }
    // A call may be a function's last instruction.
    let address = pc.wrapping_sub(has_called.into());
    let index =
        Module::at(address, &process.mappings, &process.memory).and_then(|module| module.unwind_index());
    let entry = index.and_then(|index| find_entry(index, address, &process.memory));
    entry.and_then(|entry| read_rule(entry, address, &process.memory)).unwrap_or(Rule::Unknown)
}

/// Searches `.eh_frame_hdr`, in the one encoding that linkers write.
fn find_entry(index: u64, address: u64, memory: &Memory) -> Option<u64> {
    const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
    let header = memory.bytes(index, 12).ok().filter(|header| header.starts_with(&USUAL_HEADER))?;
    let row = |number: u64| {
        let word = memory.word(index + 12 + 8 * number).ok()?;
        Some([word as i32, (word >> 32) as i32].map(|offset| index.wrapping_add_signed(offset.into())))
    };
    let (mut low, mut high) = (0, u64::from(u32::from_ne_bytes(*header.last_chunk()?)));
    while high - low > 1 {
        let middle = (low + high) / 2;
        if row(middle)?[0] <= address { low = middle } else { high = middle }
    }
    Some(row(low)?[1])
}

/// The section can have many megabytes, so one is made of just this entry and the common one that it names.
fn read_rule(entry: u64, address: u64, memory: &Memory) -> Option<Rule> {
    const MOST_BYTES: u64 = 1 << 20;
    let record = |start: u64| {
        let length =
            Some(memory.word(start).ok()? & 0xffff_ffff).filter(|length| (4..MOST_BYTES).contains(length))?;
        memory.bytes(start, 4 + length as usize).ok()
    };
    let mut bytes = record(entry.wrapping_add(4).wrapping_sub(memory.word(entry).ok()? >> 32))?;
    let offset = bytes.len();
    bytes.extend(record(entry)?);
    bytes[offset + 4..][..4].copy_from_slice(&(offset as u32 + 4).to_ne_bytes());

    let section = EhFrame::new(&bytes, NativeEndian);
    let bases = BaseAddresses::default().set_eh_frame(entry.wrapping_sub(offset as u64));
    let entry = section.fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset).ok()?;
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(&section, &bases, &mut context, address).ok()?;
    match row.register(gimli::Register(RETURN_ADDRESS as u16)) {
        RegisterRule::Undefined => return Some(Rule::Outermost),
        RegisterRule::Offset(_) => {}
        _ => return None,
    }
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    let mut saved = Vec::new();
    for (register, rule) in row.registers().filter(|(register, _)| usize::from(register.0) <= RETURN_ADDRESS)
    {
        match rule {
            RegisterRule::Offset(offset) => saved.push((register.0.into(), *offset)),
            RegisterRule::SameValue => {}
            _ => return None,
        }
    }
    let base = Some(register.0.into()).filter(|&base| base < RETURN_ADDRESS)?;
    Some(Rule::Call { base, offset, saved })
}
