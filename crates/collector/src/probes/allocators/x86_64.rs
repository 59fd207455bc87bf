//! x86-64: where a function's code leads, and moving its first instructions to make room for a jump.

use heaplapse_shm::patch::relocate;
use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};

use super::Doubt;

/// `jmp rel32`.
const JUMP_BYTES: usize = 5;

/// The ways out of a piece of code.
#[derive(Default)]
pub(super) struct Flow {
    /// Of its direct jumps and calls.
    pub(super) targets: Vec<u64>,
    /// Whether it has a call, a return or an indirect jump.
    pub(super) does_more_than_jump: bool,
}

/// A function's first instructions, and code that does the same from another place and then goes on in it.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Trampoline {
    pub(super) moved_bytes: usize,
    /// As it would be at the function's own address.
    pub(super) code: Vec<u8>,
    /// A bit for each byte of `code` at which a 32-bit distance starts, which changes with its place.
    pub(super) distances: u64,
}

fn target_of(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch_target())
}

impl Flow {
    pub(super) fn add(&mut self, code: &[u8], address: u64) -> Result<(), Doubt> {
        for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
            let target = target_of(&instruction);
            self.targets.extend(target);
            match instruction.mnemonic() {
                Mnemonic::INVALID => return Err(Doubt::Unreadable),
                Mnemonic::Call | Mnemonic::Ret => self.does_more_than_jump = true,
                Mnemonic::Jmp if target.is_none() => self.does_more_than_jump = true,
                _ => {}
            }
        }
        Ok(())
    }
}

/// Makes room for a jump at the start of `function`, which is all the code of one at `address`.
///
/// Returns the code that is to lie at `place` and be called instead, and how many bytes it replaces. `None` if
/// the function cannot be patched safely, or is out of reach from there.
pub fn move_entry(function: &[u8], address: u64, place: u64) -> Option<(Vec<u8>, usize)> {
    let mut flow = Flow::default();
    flow.add(function, address).ok()?;
    let Trampoline { moved_bytes, mut code, distances } =
        Trampoline::of(function, address, &flow.targets).ok()?;
    relocate(&mut code, distances, address, place)?;
    Some((code, moved_bytes))
}

impl Trampoline {
    /// `targets` are all the places to which code may jump.
    pub(super) fn of(function: &[u8], address: u64, targets: &[u64]) -> Result<Self, Doubt> {
        let (mut made, mut goes_on) = (Self::default(), true);
        let mut decoder = Decoder::with_ip(64, function, address, DecoderOptions::NONE);
        while decoder.position() < JUMP_BYTES {
            if !goes_on || !decoder.can_decode() {
                return Err(Doubt::TooShort);
            }
            let (start, instruction) = (decoder.position(), decoder.decode());
            let bytes = &function[start..decoder.position()];
            let from_start = |target: u64| target.wrapping_sub(address);
            goes_on = !matches!(instruction.mnemonic(), Mnemonic::Jmp | Mnemonic::Call | Mnemonic::Ret);
            // A call returns into the function itself, where unwinders find their way.
            let mut call_by = |jump: &[u8], target| {
                made.add_relative(b"\x50\x50\x48\x8d\x05", from_start(instruction.next_ip()), &[])?;
                made.code.extend(b"\x48\x89\x44\x24\x08\x58");
                made.add_relative(jump, from_start(target), &[])
            };
            match (instruction.code(), target_of(&instruction), bytes) {
                (Code::INVALID, ..) => return Err(Doubt::Unreadable),
                (Code::Call_rel32_64, Some(target), _) => call_by(b"\xe9", target)?,
                (Code::Call_rm64, ..) if instruction.is_ip_rel_memory_operand() => {
                    call_by(b"\xff\x25", instruction.ip_rel_memory_address())?;
                }
                (Code::Jmp_rel8_64 | Code::Jmp_rel32_64, Some(target), _) => {
                    made.add_relative(b"\xe9", from_start(target), &[])?;
                }
                (
                    _,
                    Some(target),
                    &([opcode @ 0x70..=0x7f, _] | [0x0f, opcode @ 0x80..=0x8f, _, _, _, _]),
                ) => {
                    made.add_relative(&[0x0f, 0x80 | opcode & 0xf], from_start(target), &[])?;
                }
                (_, Some(_), _) => return Err(Doubt::Immovable),
                _ if instruction.mnemonic() == Mnemonic::Call => return Err(Doubt::Immovable),
                _ if instruction.is_ip_rel_memory_operand() => {
                    let at = decoder.get_constant_offsets(&instruction).displacement_offset();
                    let target = from_start(instruction.ip_rel_memory_address());
                    made.add_relative(&bytes[..at], target, &bytes[at + size_of::<i32>()..])?;
                }
                _ => made.code.extend(bytes),
            }
        }
        made.moved_bytes = decoder.position();
        if targets.iter().any(|target| (1..made.moved_bytes as u64).contains(&target.wrapping_sub(address))) {
            return Err(Doubt::JumpedInto);
        }
        if goes_on {
            made.add_relative(b"\xe9", made.moved_bytes as u64, &[])?;
        }
        Ok(made)
    }

    /// Adds an instruction with a distance between `before` and `after`. `target` counts from the start.
    fn add_relative(&mut self, before: &[u8], target: u64, after: &[u8]) -> Result<(), Doubt> {
        self.code.extend(before);
        let end = self.code.len() + size_of::<i32>() + after.len();
        let distance = i32::try_from(target.wrapping_sub(end as u64) as i64).map_err(|_| Doubt::Immovable)?;
        self.distances |= 1 << self.code.len();
        self.code.extend(distance.to_le_bytes().iter().chain(after));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESS: u64 = 0x1000;

    /// With the address that it refers to.
    type Moved = (Mnemonic, Option<u64>);

    /// How many bytes are moved, and each instruction of the trampoline.
    fn moved(function: &[u8]) -> Result<(usize, Vec<Moved>), Doubt> {
        const PLACE: u64 = 0x7000;
        Trampoline::of(function, ADDRESS, &[])?;
        let (code, moved_bytes) = move_entry(function, ADDRESS, PLACE).ok_or(Doubt::JumpedInto)?;
        let instructions = Decoder::with_ip(64, &code, PLACE, DecoderOptions::NONE).into_iter();
        let operand = |it: &Instruction| it.is_ip_rel_memory_operand().then(|| it.ip_rel_memory_address());
        Ok((moved_bytes, instructions.map(|it| (it.mnemonic(), target_of(&it).or(operand(&it)))).collect()))
    }

    #[test]
    fn moved_instructions_refer_to_what_they_did() {
        use Mnemonic::*;
        let test_and_branch = [(Test, None), (Je, Some(0x1015)), (Jmp, Some(0x1005))];
        assert_eq!(moved(b"\x48\x85\xff\x74\x10\xc3"), Ok((5, test_and_branch.into())));
        let compare_with_constant = [(Cmp, Some(0x1027)), (Jmp, Some(0x1007))];
        assert_eq!(moved(b"\x80\x3d\x20\0\0\0\x01\xc3"), Ok((7, compare_with_constant.into())));
        assert_eq!(moved(b"\x31\xc9\xe9\xf0\xff\xff\xff"), Ok((7, vec![(Xor, None), (Jmp, Some(0xff7))])));
        let call =
            [(Push, None), (Push, None), (Lea, Some(0x1006)), (Mov, None), (Pop, None), (Jmp, Some(0x1046))];
        assert_eq!(moved(b"\x53\xe8\x40\0\0\0\x5b\xc3"), Ok((6, [&[(Push, None)], &call[..]].concat())));
    }

    #[test]
    fn what_cannot_be_moved_is_refused() {
        assert_eq!(moved(b"\x31\xc0\xc3"), Err(Doubt::TooShort));
        assert_eq!(moved(b"\xeb\x10\x90\x90\x90\x90"), Err(Doubt::TooShort));
        assert_eq!(moved(b"\x50\xff\xd0\x90\x90\x90"), Err(Doubt::Immovable));
        assert_eq!(moved(b"\xe3\x10\x90\x90\x90\x90"), Err(Doubt::Immovable));
        assert_eq!(moved(b"\x06\x90\x90\x90\x90\x90"), Err(Doubt::Unreadable));
        assert_eq!(moved(b"\x31\xc0\xff\xc0\x39\xf8\x72\xfa\xc3"), Err(Doubt::JumpedInto));
    }
}
