//! The terminal viewer.
//!
//! `keymap` names an action for a key, `update` applies it to the `state`, and `view` draws that state
//! with rows from `data`, which asks `analysis` and remembers the answers. None of them waits for an
//! answer: the `worker` finds it on another thread. `data::ask` says how, and how to add a query.

mod app;
mod data;
mod editor;
mod event_loop;
mod input;
mod kept;
mod keymap;
mod source;
mod state;
mod terminal;
#[cfg(test)]
mod tests;
mod text;
mod theme;
mod update;
mod view;
mod widgets;
mod worker;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use heaplapse_analysis::findings::Suppressions;
use heaplapse_analysis::{Folding, Recording, Scope};

/// What looking for more of a recording came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Followed {
    Unchanged,
    /// Its ids still mean what they did.
    Grew,
    /// It was read anew, and its ids may mean other things.
    Replaced,
}

/// Reads what the open file has gained.
pub fn refresh(recording: &mut Recording) -> Result<Followed, String> {
    let grew = recording.refresh().map_err(|error| error.to_string())?;
    Ok(if grew { Followed::Grew } else { Followed::Unchanged })
}

/// Brings a recording up to date, or says in one line why it cannot.
pub type Follower<'a> = Box<dyn FnMut(&mut Recording) -> Result<Followed, String> + 'a>;

#[derive(Default)]
#[non_exhaustive]
pub struct Options<'a> {
    /// The scope to start with.
    pub scope: Scope,
    pub folding: Folding,
    pub suppressions: Suppressions,
    /// Where to look for source files before trying their recorded paths.
    pub source_dirs: Vec<PathBuf>,
    /// An older recording to compare with. The viewer then opens on the Diff tab.
    pub base: Option<Recording>,
    /// The times in `base` that stand for those of `scope`, where they differ. Its other parts are ignored.
    pub base_scope: Option<Scope>,
    /// Shown in place of the recorded command.
    pub title: Option<String>,
    /// Called now and then for as long as the viewer runs. Without one, a file is followed until it is complete.
    pub follower: Option<Follower<'a>>,
    /// Whether the follower rests once the recording is complete.
    pub until_complete: bool,
}

/// Whether there is a terminal that [`run`] can use.
pub fn has_terminal() -> bool {
    io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Shows a recording until the user quits.
pub fn run(recording: Recording, options: Options) -> io::Result<()> {
    event_loop::run(recording, options)
}
