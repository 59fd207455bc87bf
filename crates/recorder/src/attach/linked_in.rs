//! Allocators that are linked into a running process. No thread may wait for a plan here, or write a jump, so
//! the one who attaches does both.

use heaplapse_shm::control::{JUMP_WORDS, answer};
use heaplapse_shm::note::Note;
use heaplapse_shm::patch::Outcome;

use super::Output;
use crate::ask;
use crate::glibc::{LoadLock, Module};
use crate::patch::{self, Jump, search};

pub(super) fn survey(lock: &LoadLock, output: &mut Output) -> u64 {
    for (_, module) in lock.modules().filter(|(_, module)| search::is_worth_searching(module)) {
        module.code_address().and_then(|address| output.add(&[address as u64]));
    }
    answer::DONE
}

pub(super) fn prepare(lock: &LoadLock, input: &[u8], output: &mut Output) -> u64 {
    let Some((address, plan)) = input.split_first_chunk() else { return answer::FAILED };
    let mut outcomes = [0; size_of::<u64>()];
    let mut places = outcomes.iter_mut();
    let mut has_room = output.add(&[0]).is_some();
    // It may have been unloaded since the survey.
    if let Some((_, module)) =
        lock.modules().find(|(_, module)| module.contains(usize::from_ne_bytes(*address)))
    {
        patch::prepare(&module, plan, |prepared| {
            has_room &=
                prepared.iter().flat_map(|it| it.jumps()).all(|jump| output.add(&words_of(jump)).is_some());
            if let Some(place) = places.next() {
                *place = 1 + prepared.err().unwrap_or(Outcome::Patched) as u8;
            }
        });
    }
    if !has_room {
        return answer::FAILED;
    }
    output.room[0] = u64::from_ne_bytes(outcomes);
    answer::DONE
}

/// Those that find no room stay, and pass their calls on.
pub(super) fn list_jumps(output: &mut Output) {
    patch::jumps().try_for_each(|jump| output.add(&words_of(jump)));
}

fn words_of(jump: Jump) -> [u64; JUMP_WORDS] {
    let word = |code: &[u8]| code.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    [jump.address as u64, jump.moved_bytes.into(), word(&jump.code), word(&jump.original)]
}

/// Tells the collector what it would have heard at the program's start.
pub(super) fn report(module: &Module, key: u64, outcomes: u64) {
    if !search::is_worth_searching(module) {
        return;
    }
    ask::tell(&[Note::FindAllocators { key }], &[]);
    for (index, outcome) in
        (0..).zip(outcomes.to_ne_bytes().into_iter().map_while(|byte| byte.checked_sub(1)))
    {
        ask::tell(&[Note::Patched { key, index, outcome: outcome.into() }], &[]);
    }
}
