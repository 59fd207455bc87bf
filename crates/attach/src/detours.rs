//! The jumps at the start of the process's `malloc` and its kin.
//!
//! Each leads to a stub nearby, and that to the hook. The hook calls a trampoline, which has the instructions
//! that the jump has replaced. Stubs and trampolines are made once and stay, with a list in the recorder. The
//! jumps come and go with each session.

use std::mem::offset_of;

use heaplapse_collector::move_entry;
use heaplapse_inspect::seccomp::Verdict;
use heaplapse_shm::control::{self, DETOURED};
use heaplapse_trace::procfs::Mapping;
use heaplapse_trace::{Call, Memory};

use crate::Error;
use crate::arch::{self, PAGE};
use crate::jumps::{Jump, code_in};
use crate::visit::{Guest, Try, Visit};

/// Of the page, for each function: the stub, and then the trampoline.
const SLOT_BYTES: u64 = PAGE / DETOURED.len() as u64;
const STUB_BYTES: u64 = 16;

/// A row of the recorder's list.
struct Detour {
    place: u64,
    entry: u64,
    bytes: u64,
    hook: u64,
    first_word: u64,
    moved_bytes: u64,
    trampoline: u64,
}

fn read(table: u64, memory: &Memory) -> Result<Vec<Detour>, Error> {
    let mut detours = Vec::new();
    for index in 0..DETOURED.len() {
        let place = table
            .wrapping_add((offset_of!(control::Detours, rows) + index * size_of::<control::Detour>()) as u64);
        if let [entry @ 1..=u64::MAX, bytes, hook, first_word, moved_bytes, trampoline] =
            memory.words(place, size_of::<control::Detour>() / 8)?[..]
        {
            detours.push(Detour { place, entry, bytes, hook, first_word, moved_bytes, trampoline });
        }
    }
    Ok(detours)
}

/// Free pages near `address`, nearest first, that neither the heap nor the stack is about to grow into.
fn free_pages_near(address: u64, mappings: &[Mapping]) -> Vec<u64> {
    let gaps = mappings.windows(2).filter(|pair| pair[0].range.end < pair[1].range.start);
    let pages = gaps.flat_map(|pair| {
        let above = (pair[0].name != "[heap]").then_some(pair[0].range.end);
        let below = (pair[1].name != "[stack]").then_some(pair[1].range.start - PAGE);
        above.into_iter().chain(below)
    });
    let mut pages: Vec<_> = pages.filter(|page| page.abs_diff(address) < arch::REACH).collect();
    pages.sort_by_key(|page| page.abs_diff(address));
    pages
}

fn map_page_near(address: u64, guest: &mut Guest) -> Result<Option<u64>, Error> {
    /// A gap may have been filled since it was seen, not least by the stack of this call.
    const TRIES: usize = 32;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    let access = libc::PROT_READ | libc::PROT_EXEC;
    for page in free_pages_near(address, &guest.process.mappings).into_iter().take(TRIES) {
        let map = Call::new(libc::SYS_mmap, &[page, PAGE, access as u64, flags as u64, u64::MAX]);
        if guest.sandbox.verdict(&map) == Verdict::Allow
            && let Ok(page) = guest.thread.system_call(map)?
        {
            return Ok(Some(page));
        }
    }
    Ok(None)
}

/// Makes the trampolines, the first time. A function that gets none is hooked by its imports alone.
pub(crate) fn prepare(visit: &mut Visit, table: u64) -> Result<(), Error> {
    let is_final =
        visit.process.memory.word(table.wrapping_add(offset_of!(control::Detours, is_final) as u64))? != 0;
    let mut detours = read(table, &visit.process.memory)?;
    detours.retain(|detour| !is_final && detour.trampoline == 0);
    let Some(first) = detours.first() else { return Ok(()) };
    visit.refresh()?;
    let page = visit.at_safe_moment(|guest| map_page_near(first.entry, guest).map(Try::Done))?;
    let Some(page) = page else { return Ok(()) };

    let memory = &visit.process.memory;
    for (detour, stub) in detours.iter().zip((page..).step_by(SLOT_BYTES as usize)) {
        let (code, trampoline) = (memory.bytes(detour.entry, detour.bytes as usize)?, stub + STUB_BYTES);
        if arch::starts_with_breakpoint(&code) {
            return Err(Error::Patched);
        }
        if detour.entry.abs_diff(page) < arch::REACH
            && let Some((moved, moved_bytes)) = move_entry(&code, detour.entry, trampoline)
            && moved.len() as u64 <= SLOT_BYTES - STUB_BYTES
        {
            memory.write(stub, &arch::far_jump(detour.hook))?;
            memory.write(trampoline, &moved)?;
            let ours = detour.place + offset_of!(control::Detour, first_word) as u64;
            memory.write_words(ours, &[memory.word(detour.entry)?, moved_bytes as u64, trampoline])?;
        }
    }
    Ok(())
}

pub(crate) fn jumps(table: u64, memory: &Memory) -> Result<Vec<Jump>, Error> {
    let made = read(table, memory)?.into_iter().filter(|detour| detour.trampoline != 0);
    let jump = |detour: Detour| Jump {
        address: detour.entry,
        original: code_in(detour.first_word),
        code: arch::jump(detour.entry, detour.trampoline.wrapping_sub(STUB_BYTES)),
        moved_bytes: detour.moved_bytes,
    };
    Ok(made.map(jump).collect())
}
