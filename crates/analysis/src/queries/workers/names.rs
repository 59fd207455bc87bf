//! Names each worker by the fewest labels that tell it from the others.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::Worker;

/// The labels that engines give, outermost first.
const ENGINE_LABELS: [&str; 6] = ["application", "job", "array_index", "step", "executor", "rank"];
/// These differ from task to task without saying which it is.
const TIMING_LABELS: [&str; 2] = ["queue_wait_s", "launch_delay_s"];
/// What `merge` calls the file that a process came from.
const FILE_LABEL: &str = "recording";

/// Adds labels to the names, engines' first, for as long as they tell more workers apart.
pub(super) fn assign(workers: &mut [Worker]) {
    let keys: BTreeSet<String> = workers.iter().flat_map(|worker| worker.labels.keys().cloned()).collect();
    let own =
        keys.iter().map(String::as_str).filter(|key| *key != FILE_LABEL && !TIMING_LABELS.contains(key));
    // An array's index says what the job's number would, and better.
    let by_priority = ["rank", "executor", "array_index", "step", "job", "application"];
    let candidates = by_priority.into_iter().chain(own).map(Some).chain([None, Some(FILE_LABEL)]);
    let part = |worker: &Worker, key: Option<&str>| match key {
        None => Some(worker.host.clone()),
        Some(FILE_LABEL) => worker.labels.get(FILE_LABEL).cloned(),
        Some(key) => worker.labels.get(key).map(|value| format!("{} {value}", key.replace("array_", ""))),
    };
    let name = |worker: &Worker, keys: &[Option<&str>]| {
        keys.iter().filter_map(|key| part(worker, *key)).collect::<Vec<_>>().join(", ")
    };
    let quality = |keys: &[Option<&str>]| {
        let names: BTreeSet<_> = workers.iter().map(|worker| name(worker, keys)).collect();
        (names.len(), !names.contains(""))
    };
    let mut chosen = Vec::new();
    for key in candidates {
        let with = [&chosen[..], &[key]].concat();
        if quality(&with) > quality(&chosen) && quality(&with).0 > 1 {
            chosen = with;
        }
    }
    chosen
        .sort_by_key(|key| ENGINE_LABELS.iter().position(|label| Some(*label) == *key).unwrap_or(usize::MAX));
    for worker in workers {
        worker.name =
            Some(name(worker, &chosen)).filter(|name| !name.is_empty()).unwrap_or(worker.host.clone());
    }
}

/// Puts `rank 9` before `rank 10`.
pub(super) fn naturally(a: &str, b: &str) -> Ordering {
    fn pieces(name: &str) -> impl Iterator<Item = (usize, &[u8])> {
        let pieces = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        pieces.map(|piece| (if piece[0].is_ascii_digit() { piece.len() } else { 0 }, piece))
    }
    pieces(a).cmp(pieces(b))
}
