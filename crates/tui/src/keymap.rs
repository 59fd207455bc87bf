//! The one table of keys. Dispatch, the footer and the help all read it.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::state::Tab;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Quit,
    Help,
    Back,
    Enter,
    NextTab,
    PreviousTab,
    Show(Tab),
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    First,
    Last,
    Earlier,
    Later,
    PanEarlier,
    PanLater,
    Start,
    End,
    Peak,
    Play,
    Slower,
    Faster,
    ZoomIn,
    ZoomOut,
    ZoomReset,
    Range,
    NextMarks,
    PreviousMarks,
    Filter,
    Find,
    Next,
    Previous,
    Choose,
    ClearScope,
    Sort,
    Invert,
    Other,
    Metric,
    Memory,
    WholeNames,
    Edit,
    Holders,
    Notes,
    About,
    Redraw,
    /// A click on a row.
    Select(usize),
    /// A click on the title of a column.
    SortBy(usize),
    /// A click on one of the views that `Other` goes through.
    Pane(usize),
}

pub(crate) struct Binding {
    /// Each key's name, as [`name`] spells it, and what it does.
    pub(crate) keys: &'static [(&'static str, Action)],
    pub(crate) tabs: &'static [Tab],
    /// The keys as the footer and the help show them.
    pub(crate) shown: &'static str,
    pub(crate) help: &'static str,
    /// A word for the footer, and a rank: the lowest go first when the footer is too short.
    pub(crate) footer: Option<(&'static str, u8)>,
}

use Action as A;
use Tab::{Diff, Io, Sizes, Stacks, Threads, Timeline};

const ALL: &[Tab] = &Tab::ALL;
const TIMED: &[Tab] = &[Timeline, Stacks, Sizes, Io, Threads];
const CHARTED: &[Tab] = &[Timeline, Io, Threads];

macro_rules! bindings {
    ($($shown:literal [$($key:literal $action:expr),*] $tabs:expr, $help:literal $(, $word:literal $rank:literal)?;)*) => {
        &[$(Binding {
            keys: &[$(($key, $action)),*],
            tabs: $tabs,
            shown: $shown,
            help: $help,
            footer: bindings!(@footer $($word $rank)?),
        }),*]
    };
    (@footer) => { None };
    (@footer $word:literal $rank:literal) => { Some(($word, $rank)) };
}

/// Headings of the help, and their keys.
pub(crate) const SECTIONS: [(&str, &[Binding]); 4] = [
    (
        "This tab",
        bindings! {
            "Enter" ["Enter" A::Enter] &[Timeline], "the site's callers, source", "source" 8;
            "Enter" ["Enter" A::Enter] &[Stacks], "zoom in; open a branch", "zoom" 8;
            "Enter" ["Enter" A::Enter] &[Sizes], "a bucket's sites; a site", "sites" 8;
            "Enter" ["Enter" A::Enter] &[Io], "its sites; a site; narrow", "sites" 7;
            "Enter" ["Enter" A::Enter] &[Threads], "narrow to the row", "narrow" 8;
            "Enter" ["Enter" A::Enter] &[Diff], "open the site; zoom in", "open" 7;
            "←↑↓→" ["Left" A::Left, "h" A::Left, "Right" A::Right, "l" A::Right] &[Stacks, Diff],
                "walk the frames", "move" 6;
            "o" ["o" A::Other] &[Stacks], "flame, tree, functions, ...", "view" 4;
            "o" ["o" A::Other] &[Sizes], "scope, site or lifetimes", "scope/site" 7;
            "o" ["o" A::Other] &[Io], "file, peer, thread or site", "other table" 8;
            "o" ["o" A::Other] &[Threads], "a job's workers, or tree", "workers/tree" 7;
            "o" ["o" A::Other] &[Diff], "sites, flame, sizes or I/O", "next view" 8;
            "m" ["m" A::Metric] &[Stacks, Diff], "next metric", "metric" 3;
            "M" ["M" A::Memory] &[Stacks], "heap or mapped memory";
            "I" ["I" A::Invert] &[Stacks], "top-down or bottom-up", "invert" 2;
            "f" ["f" A::Find] &[Stacks], "find frames by regex", "find" 5;
            "n N" ["n" A::Next, "N" A::Previous] &[Stacks], "next or previous match";
            "n N" ["n" A::Next, "N" A::Previous] &[Timeline], "go through the findings", "findings" 3;
            "O" ["O" A::Holders] &[Timeline], "who holds it (--leaks)", "holder" 7;
            "s" ["s" A::Sort] &[Timeline, Io, Threads], "sort by the next column", "sort" 4;
            "s" ["s" A::Sort] &[Stacks], "sort the functions", "sort" 4;
            "I" ["I" A::Invert] &[Timeline, Io, Threads], "invert the order";
            "w" ["w" A::WholeNames] &[Timeline, Stacks, Sizes, Io, Diff], "whole names, all frames", "names" 1;
            "e" ["e" A::Edit] &[Stacks], "edit the line", "edit" 5;
            "e" ["e" A::Edit] &[Timeline, Sizes, Io, Diff], "edit the line";
        },
    ),
    (
        "Time",
        bindings! {
            "Space" ["Space" A::Play] &[Timeline, Sizes, Io], "play or pause", "play" 7;
            "Space" ["Space" A::Play] &[Stacks, Threads], "play or pause", "play" 2;
            "[ ]" ["[" A::Slower, "]" A::Faster] TIMED, "play slower or faster", "speed" 0;
            "←→" ["Left" A::Earlier, "h" A::Earlier, "Right" A::Later, "l" A::Later]
                &[Timeline, Sizes, Io, Threads], "move the cursor", "time" 6;
            ", ." ["," A::Earlier, "." A::Later] TIMED, "move the cursor";
            "0 $" ["0" A::Start, "$" A::End] TIMED, "go to the start or end";
            "p" ["p" A::Peak] TIMED, "go to the peak", "peak" 3;
            "v" ["v" A::Range] CHARTED, "start or finish a range", "range" 4;
            "b B" ["b" A::NextMarks, "B" A::PreviousMarks] ALL, "select between marks", "marks" 6;
            "+ -" ["+" A::ZoomIn, "-" A::ZoomOut] CHARTED, "zoom in or out", "zoom" 2;
            "=" ["=" A::ZoomReset] CHARTED, "show the whole run";
            "H L" ["H" A::PanEarlier, "Shift-Left" A::PanEarlier, "L" A::PanLater, "Shift-Right" A::PanLater]
                CHARTED, "pan (or Shift with ←→)";
        },
    ),
    (
        "Scope",
        bindings! {
            "/" ["/" A::Filter] ALL, "filter stacks by regex", "filter" 5;
            "t" ["t" A::Choose] ALL, "thread, process or host", "thread" 2;
            "x" ["x" A::ClearScope] ALL, "clear the scope";
        },
    ),
    (
        "Anywhere",
        bindings! {
            "↑↓" ["Up" A::Up, "k" A::Up, "Down" A::Down, "j" A::Down] ALL, "move (hjkl are arrows too)";
            "PgUp PgDn" ["PgUp" A::PageUp, "Ctrl-b" A::PageUp, "PgDn" A::PageDown, "Ctrl-f" A::PageDown] ALL,
                "move by a page";
            "g G" ["g" A::First, "Home" A::First, "G" A::Last, "End" A::Last] ALL, "first or last row";
            "Tab 1-6" [
                "Tab" A::NextTab, "BackTab" A::PreviousTab, "1" A::Show(Timeline), "2" A::Show(Stacks),
                "3" A::Show(Sizes), "4" A::Show(Io), "5" A::Show(Threads), "6" A::Show(Diff)
            ] ALL, "change tab";
            "Esc" ["Esc" A::Back, "Backspace" A::Back] ALL, "back; widen the scope", "back" 3;
            "!" ["!" A::Notes] ALL, "findings and warnings";
            "i" ["i" A::About] ALL, "totals, vitals and flags", "info" 0;
            "Ctrl-L" ["Ctrl-l" A::Redraw] ALL, "draw the screen again";
            "?" ["?" A::Help, "F1" A::Help] ALL, "this help", "help" 9;
            "q" ["q" A::Quit] ALL, "quit", "quit" 9;
        },
    ),
];

pub(crate) fn bindings(tab: Tab) -> impl Iterator<Item = &'static Binding> {
    SECTIONS.iter().flat_map(|(_, bindings)| *bindings).filter(move |binding| binding.tabs.contains(&tab))
}

pub(crate) fn action(tab: Tab, key: KeyEvent) -> Option<Action> {
    let name = name(key)?;
    bindings(tab).flat_map(|binding| binding.keys).find(|(key, _)| *key == name).map(|(_, action)| *action)
}

fn name(key: KeyEvent) -> Option<String> {
    let shifted = key.modifiers.contains(KeyModifiers::SHIFT);
    Some(match key.code {
        KeyCode::Char(c) if key.modifiers.contains(KeyModifiers::CONTROL) => format!("Ctrl-{c}"),
        KeyCode::Char(' ') => "Space".into(),
        KeyCode::Char(c) => c.into(),
        KeyCode::Left if shifted => "Shift-Left".into(),
        KeyCode::Right if shifted => "Shift-Right".into(),
        KeyCode::PageUp => "PgUp".into(),
        KeyCode::PageDown => "PgDn".into(),
        KeyCode::F(number) => format!("F{number}"),
        KeyCode::Left
        | KeyCode::Right
        | KeyCode::Up
        | KeyCode::Down
        | KeyCode::Home
        | KeyCode::End
        | KeyCode::Enter
        | KeyCode::Esc
        | KeyCode::Tab
        | KeyCode::BackTab
        | KeyCode::Backspace => {
            format!("{:?}", key.code)
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_has_two_meanings_on_a_tab() {
        for tab in Tab::ALL {
            let mut seen = std::collections::HashSet::new();
            for (key, _) in bindings(tab).flat_map(|binding| binding.keys) {
                assert!(seen.insert(key), "{key} is bound twice on {tab:?}");
            }
        }
    }

    #[test]
    fn the_manual_lists_every_key() {
        let manual = include_str!("../../../docs/tui.md");
        for binding in SECTIONS.iter().flat_map(|(_, bindings)| *bindings) {
            for key in binding.shown.split(' ') {
                assert!(manual.contains(&format!("`{key}`")), "docs/tui.md lacks `{key}`");
            }
        }
    }
}
