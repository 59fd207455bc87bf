//! Keeps the chosen processes, thread and sites when a folder is merged anew and its ids change.

use std::collections::HashSet;

use heaplapse_analysis::{Recording, ThreadChoice};
use heaplapse_format::{Labels, Location, LocationId, ModuleId, ProcessId, StackId, ThreadId};

use crate::state::State;

type ProcessKey = (String, u32, Labels, Vec<String>);
/// The module's build id, or else its path, and the location without the module's id. Other frames go by name.
type LocationKey = (Vec<u8>, Location);

/// The choices by what they are.
pub(crate) struct Kept {
    processes: Option<HashSet<ProcessKey>>,
    thread: Option<(ProcessKey, u32)>,
    stacks: Vec<Vec<LocationKey>>,
}

impl Kept {
    pub(crate) fn of(state: &mut State, recording: &Recording) -> Self {
        let process = |id: &ProcessId| process_key(recording, *id);
        let path = |stack: &mut StackId| {
            recording.locations_of(*stack).map(|id| location_key(recording, id)).collect()
        };
        Self {
            processes: state.narrowing.processes.as_ref().map(|ids| ids.iter().map(process).collect()),
            thread: match state.narrowing.thread {
                Some(ThreadChoice::Id(id)) => Some(thread_key(recording, id)),
                _ => None,
            },
            stacks: chosen_stacks(state).into_iter().map(path).collect(),
        }
    }

    /// What is gone is no longer chosen.
    pub(crate) fn restore(self, state: &mut State, recording: &Recording) {
        if let Some(keys) = self.processes {
            let ids = (0..recording.processes().len() as u32).map(ProcessId);
            let found: Vec<_> = ids.filter(|id| keys.contains(&process_key(recording, *id))).collect();
            state.narrowing.processes = Some(found).filter(|found| !found.is_empty());
        }
        if let Some(key) = self.thread {
            let mut ids = (0..recording.threads().len() as u32).map(ThreadId);
            let is_it =
                |id: &ThreadId| recording.thread(*id).tid == key.1 && thread_key(recording, *id) == key;
            state.narrowing.thread = ids.find(is_it).map(ThreadChoice::Id);
        }
        for (stack, path) in chosen_stacks(state).into_iter().zip(self.stacks) {
            *stack = find_stack(recording, &path).unwrap_or(StackId::EMPTY);
        }
    }
}

fn chosen_stacks(state: &mut State) -> Vec<&mut StackId> {
    let mut stacks = Vec::from_iter(&mut state.sites.picked);
    let mut opened = &mut state.stacks.opened;
    while let Some(site) = opened {
        stacks.push(&mut site.stack);
        opened = &mut site.before.opened;
    }
    stacks
}

fn process_key(recording: &Recording, id: ProcessId) -> ProcessKey {
    let process = recording.process(id);
    (process.host.clone(), process.pid, process.labels.clone(), process.command.clone())
}

fn thread_key(recording: &Recording, id: ThreadId) -> (ProcessKey, u32) {
    (process_key(recording, recording.thread(id).process), recording.thread(id).tid)
}

fn location_key(recording: &Recording, id: LocationId) -> LocationKey {
    let Some(frame) = recording.frames_at(id).next() else { return (Vec::new(), Location::Cut) };
    match (frame.module, frame.address()) {
        (Some(module), Some(address)) => {
            let name = if module.build_id.is_empty() { module.path.as_bytes() } else { &module.build_id };
            (name.into(), Location::Code { module: ModuleId(0), address })
        }
        _ => (format!("{} {}", frame.name(), frame.place()).into(), Location::Cut),
    }
}

/// A caller's id is lower than its callee's, so one pass finds the whole path.
fn find_stack(recording: &Recording, innermost_first: &[LocationKey]) -> Option<StackId> {
    let mut nodes = (1..).map(StackId).map_while(|id| Some((id, recording.node(id)?)));
    innermost_first.iter().rev().try_fold(StackId::EMPTY, |caller, key| {
        let (id, _) = nodes
            .find(|(_, node)| node.caller == caller && location_key(recording, node.location) == *key)?;
        Some(id)
    })
}

#[cfg(test)]
mod tests {
    use heaplapse_analysis::testing::Builder;

    use super::*;
    use crate::app::App;
    use crate::theme::Theme;
    use crate::{Followed, Options};

    #[test]
    fn choices_follow_their_ids() {
        let job = |ranks: &[u32]| {
            let mut run = Builder::new("launcher");
            ranks.iter().for_each(|&pid| _ = run.spawn("app", |process| process.pid = pid));
            // The frames keep their addresses, and the stacks are numbered in another order.
            run.stack("b < a");
            for frames in if ranks[0] == 7 { ["a < a", "b < b"] } else { ["b < b", "a < a"] } {
                run.stack(frames);
            }
            let site = run.stack("a < a");
            (run.build(), site)
        };
        let ((old, old_site), (_, new_site)) = (job(&[7]), job(&[5, 6, 7]));
        let follower = Box::new(|recording: &mut Recording| {
            *recording = job(&[5, 6, 7]).0;
            Ok(Followed::Replaced)
        });
        let mut app = App::new(
            old,
            Options { follower: Some(follower), ..Options::default() },
            Theme::from_environment(|_| None),
        );
        app.state.narrowing.processes = Some(vec![ProcessId(1)]);
        app.state.narrowing.thread = Some(ThreadChoice::Id(ThreadId(1)));
        app.state.sites.picked = Some(old_site);
        app.follow();
        assert_eq!(app.state.narrowing.processes, Some(vec![ProcessId(3)]));
        assert_eq!(app.state.narrowing.thread, Some(ThreadChoice::Id(ThreadId(3))));
        assert!(app.state.sites.picked == Some(new_site) && new_site != old_site);
    }
}
