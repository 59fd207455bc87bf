//! Decides whether an allocator can be patched, and writes down how.

use heaplapse_shm::note::Note;
use heaplapse_shm::patch::{Action, MAX_TRAMPOLINE_BYTES};
use heaplapse_symbols::Binary;

use super::find::{Entry, Found};
use super::x86_64::{Flow, Trampoline};
use super::{Doubt, Refusal};

/// The notes for one allocator. If any of its functions is in doubt, there are none.
pub(super) fn notes_for(found: &Found, binary: &Binary) -> Result<Vec<u8>, Refusal> {
    if let Some(name) = found.ambiguous {
        return Err(Refusal { function: name.into(), doubt: Doubt::Ambiguous });
    }
    let (mut patched, mut targets) = (Vec::new(), Vec::new());
    for entry in found.entries.values() {
        let (code, flow) = read(entry, binary).map_err(|doubt| refusal(entry, doubt))?;
        if !only_passes_on(entry, &flow, found) {
            patched.push((entry, code));
        }
        targets.extend(flow.targets);
    }
    targets.extend(found.entries.keys());

    let mut notes = Vec::new();
    let mut add = |note: Note| note.encode(&mut |word| notes.extend(word.to_le_bytes()));
    add(Note::Allocator { frame: found.family.frame.into(), helper: found.helper.unwrap_or(0) });
    for (entry, code) in patched {
        let (address, (action, first_argument)) = (entry.function.address, entry.call);
        let trampoline =
            trampoline_for(&code, address, &targets, binary).map_err(|doubt| refusal(entry, doubt))?;
        add(Note::Entry {
            address,
            action: action as u64,
            first_argument: first_argument.into(),
            moved_bytes: trampoline.moved_bytes as u64,
            distances: trampoline.distances,
            code: &[&code[..trampoline.moved_bytes], &trampoline.code].concat(),
        });
    }
    found.mappers.iter().for_each(|mapper| add(Note::Mapper { address: mapper.address, bytes: mapper.size }));
    Ok(notes)
}

fn refusal(entry: &Entry, doubt: Doubt) -> Refusal {
    Refusal { function: entry.function.name.clone(), doubt }
}

/// The function's code, and where that and its split-off parts lead.
fn read(entry: &Entry, binary: &Binary) -> Result<(Vec<u8>, Flow), Doubt> {
    let mut flow = Flow::default();
    let mut read = |part| {
        let code = binary.code_of(part).ok_or(Doubt::Unreadable)?;
        flow.add(&code, part.address).map(|()| code)
    };
    let code = read(entry.function)?;
    entry.parts.iter().try_for_each(|part| read(part).map(drop))?;
    Ok((code, flow))
}

/// Whether every way out of it is a jump to another entry point, whose hook then sees the same caller. Such
/// a function needs no patch, and is often too short for one.
fn only_passes_on(entry: &Entry, flow: &Flow, found: &Found) -> bool {
    let own = entry.function.address..entry.function.address.saturating_add(entry.function.size);
    let mut exits = flow.targets.iter().filter(|target| !own.contains(target)).peekable();
    let counts = |exit| found.entries.get(exit).is_some_and(|entry| entry.call.0 != Action::Refill);
    !flow.does_more_than_jump && exits.peek().is_some() && exits.all(counts)
}

fn trampoline_for(code: &[u8], address: u64, targets: &[u64], binary: &Binary) -> Result<Trampoline, Doubt> {
    let trampoline = Trampoline::of(code, address, targets)?;
    if trampoline.code.len() > MAX_TRAMPOLINE_BYTES {
        return Err(Doubt::Immovable);
    }
    if binary.has_text_relocations() {
        return Err(Doubt::Relocated);
    }
    Ok(trampoline)
}
