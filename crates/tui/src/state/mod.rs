//! Everything that the user has chosen. The screen is a function of this and of the recording.

mod clock;
mod marks;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use clock::Clock;
use heaplapse_analysis::{Memory, Metric, Scope};
use heaplapse_format::{Bucket, EndpointId, StackId};
use ratatui::layout::Rect;
use regex::Regex;

use crate::data::calltree::Node;
use crate::data::diff::DiffPane;
use crate::data::functions::FunctionColumn;
use crate::data::io::{IoColumn, IoTable};
use crate::data::sites::SiteColumn;
use crate::data::sizes::SizesPane;
use crate::data::threads::ThreadColumn;
use crate::data::workers::WorkerColumn;
use crate::keymap::Action;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tab {
    #[default]
    Timeline,
    Stacks,
    Sizes,
    Io,
    Threads,
    Diff,
}

impl Tab {
    pub(crate) const ALL: [Self; 6] =
        [Self::Timeline, Self::Stacks, Self::Sizes, Self::Io, Self::Threads, Self::Diff];

    pub(crate) fn title(self) -> &'static str {
        ["Timeline", "Stacks", "Sizes", "I/O", "Threads", "Diff"][self as usize]
    }
}

/// The one after `current`, and after the last the first.
pub(crate) fn after<T: Copy + PartialEq>(all: impl IntoIterator<Item = T, IntoIter: Clone>, current: T) -> T {
    let all = all.into_iter();
    all.clone().skip_while(|item| *item != current).skip(1).chain(all).next().unwrap_or(current)
}

/// The selected row of a table, and how far it is scrolled.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct List {
    pub(crate) index: usize,
    pub(crate) top: usize,
    page: usize,
    rows: usize,
}

impl List {
    /// Brings the selection into view, and returns the rows that show.
    pub(crate) fn scroll(&mut self, rows: usize, height: usize) -> Range<usize> {
        (self.page, self.rows) = (height, rows);
        self.index = self.index.min(rows.saturating_sub(1));
        self.top = self.top.max((self.index + 1).saturating_sub(height)).min(self.index);
        self.top = self.top.min(rows.saturating_sub(height));
        self.top..rows.min(self.top + height)
    }

    pub(crate) fn page(&self) -> usize {
        self.page.max(1)
    }

    /// Moves among as many rows as were last drawn, or any number if none have been yet.
    pub(crate) fn walk_drawn(&mut self, action: Action) -> bool {
        self.walk(action, if self.page == 0 { u32::MAX as usize } else { self.rows })
    }

    /// Tells whether `action` was a move.
    pub(crate) fn walk(&mut self, action: Action, rows: usize) -> bool {
        let last = rows.saturating_sub(1);
        let (index, page) = (self.index.min(last), self.page());
        self.index = last.min(match action {
            Action::Up => index.saturating_sub(1),
            Action::Down => index + 1,
            Action::PageUp => index.saturating_sub(page),
            Action::PageDown => index + page,
            Action::First => 0,
            Action::Last => last,
            Action::Select(row) => row,
            _ => return false,
        });
        true
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Order<C> {
    pub(crate) by: C,
    pub(crate) inverted: bool,
}

/// What a click on a part of the screen means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Target {
    Key(Action),
    Frame(Node),
    Chart,
    /// Keeps a click from what lies beneath.
    Inert,
}

/// A place in a call tree. Paths are the keys of frames, which outlast the tree as time moves.
#[derive(Clone, Debug, Default)]
pub(crate) struct Browser {
    pub(crate) selected: Option<Vec<u64>>,
    pub(crate) zoom: Vec<u64>,
    /// Branches that were opened or closed, by [`Node::id`].
    pub(crate) opened: HashMap<u64, bool>,
    pub(crate) list: List,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SitesPanel {
    pub(crate) list: List,
    pub(crate) order: Order<SiteColumn>,
    /// Any stack of the selected site. Until the user picks one, the first row is selected.
    pub(crate) picked: Option<StackId>,
    /// The finding on show.
    pub(crate) finding: usize,
    /// The table waits for the findings, since the first of them may choose its order.
    pub(crate) awaits_finding: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StacksPane {
    Flame,
    Tree,
    Functions,
    Holders,
}

impl StacksPane {
    pub(crate) fn offered(has_scans: bool) -> &'static [Self] {
        &[Self::Flame, Self::Tree, Self::Functions, Self::Holders][..3 + usize::from(has_scans)]
    }
}

/// A place in the tree of holders.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Held {
    /// By [`crate::data::holders::HolderNode::id`].
    Way(u64),
    /// The largest way to any of these, which are in order.
    Sites(Arc<[StackId]>),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct HoldersPanel {
    pub(crate) list: List,
    /// Until the user picks one, the first row is selected.
    pub(crate) picked: Option<Held>,
    /// Branches that were opened or closed, by their ids.
    pub(crate) opened: HashMap<u64, bool>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct FunctionsPanel {
    pub(crate) list: List,
    pub(crate) order: Order<FunctionColumn>,
    /// A function's whole name and its file. Until the user picks one, the first row is selected.
    pub(crate) picked: Option<(String, String)>,
}

#[derive(Clone, Debug)]
pub(crate) struct StacksPanel {
    pub(crate) browser: Browser,
    pub(crate) functions: FunctionsPanel,
    pub(crate) holders: HoldersPanel,
    pub(crate) pane: StacksPane,
    pub(crate) bottom_up: bool,
    pub(crate) metric: Metric,
    pub(crate) memory: Memory,
    pub(crate) find: Option<Regex>,
    pub(crate) opened: Option<Opened>,
    pub(crate) goal: Option<Goal>,
}

impl Default for StacksPanel {
    fn default() -> Self {
        Self {
            browser: Browser::default(),
            functions: FunctionsPanel::default(),
            holders: HoldersPanel::default(),
            pane: StacksPane::Flame,
            bottom_up: false,
            metric: Metric::PeakBytes,
            memory: Memory::Heap,
            find: None,
            opened: None,
            goal: None,
        }
    }
}

/// What is to be selected once the call tree is there.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Goal {
    OpenedSite,
    FirstMatch,
}

/// A site that another tab sent to the Stacks tab, and what Esc returns to.
#[derive(Clone, Debug)]
pub(crate) struct Opened {
    pub(crate) stack: StackId,
    pub(crate) from: Tab,
    pub(crate) before: Box<StacksPanel>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SizesPanel {
    pub(crate) buckets: List,
    pub(crate) bucket: Option<Bucket>,
    pub(crate) sites: List,
    pub(crate) in_sites: bool,
    pub(crate) pane: SizesPane,
    pub(crate) lives: List,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct IoPanel {
    pub(crate) list: List,
    /// At first, whichever moved the most bytes.
    pub(crate) table: Option<IoTable>,
    pub(crate) order: Order<IoColumn>,
    /// The file or peer whose sites show, with the table and the row that Esc returns to.
    pub(crate) opened: Option<(EndpointId, IoTable, List)>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ThreadsPanel {
    pub(crate) list: List,
    pub(crate) order: Order<ThreadColumn>,
    /// Whether the tree shows even where there are workers.
    pub(crate) as_tree: bool,
    pub(crate) worker: ChosenWorker,
    pub(crate) worker_order: Order<WorkerColumn>,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum ChosenWorker {
    /// The one that stands out most.
    #[default]
    Oddest,
    /// The table's first, as after sorting.
    First,
    Named(String),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct DiffPanel {
    pub(crate) pane: DiffPane,
    pub(crate) list: List,
    pub(crate) browser: Browser,
    /// Until one is chosen, sites come in the order of `heaplapse diff`, and the flame graph shows the peak.
    pub(crate) metric: Option<Metric>,
}

#[derive(Clone, Debug)]
pub(crate) enum Overlay {
    Help,
    About,
    Notes,
    /// With what was typed to narrow the list.
    Chooser(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Prompt {
    /// Otherwise it sets the filter.
    pub(crate) finds: bool,
    pub(crate) text: String,
    pub(crate) error: Option<String>,
    /// What Esc brings back.
    pub(crate) before: Option<Regex>,
}

/// The query that runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Work {
    pub(crate) doing: &'static str,
    /// Of a pass over the file, where it makes one.
    pub(crate) percent: Option<u8>,
    pub(crate) seconds: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    pub(crate) tab: Tab,
    /// The scope apart from its times, which the clock holds.
    pub(crate) narrowing: Scope,
    pub(crate) clock: Clock,
    pub(crate) whole_names: bool,
    pub(crate) sites: SitesPanel,
    pub(crate) stacks: StacksPanel,
    pub(crate) sizes: SizesPanel,
    pub(crate) io: IoPanel,
    pub(crate) threads: ThreadsPanel,
    pub(crate) diff: DiffPanel,
    pub(crate) overlay: Option<Overlay>,
    pub(crate) overlay_list: List,
    pub(crate) prompt: Option<Prompt>,
    /// Takes the footer's place until the next key.
    pub(crate) message: Option<String>,
    /// Of the last frame; later ones lie on top.
    pub(crate) targets: Vec<(Rect, Target)>,
    /// The chart and the cell in which the mouse button went down.
    pub(crate) drag: Option<(Rect, u16)>,
    pub(crate) work: Option<Work>,
    /// Whether there are keys that need an answer before they can act.
    pub(crate) keys_wait: bool,
}

impl State {
    /// An end that is the recording's own is left open, so that the whole run keeps its true peaks.
    pub(crate) fn scope_of(&self, intervals: Range<u64>) -> Scope {
        let reaches_end = intervals.end >= self.clock.whole().end;
        let span = self.clock.ns(intervals);
        Scope {
            from_ns: (span.start > 0).then_some(span.start),
            to_ns: (!reaches_end).then_some(span.end),
            ..self.narrowing.clone()
        }
    }

    pub(crate) fn scope(&self) -> Scope {
        self.scope_of(self.clock.selected())
    }

    /// The scope up to the moment shown.
    pub(crate) fn moment(&self) -> Scope {
        self.scope_of(self.clock.elapsed())
    }
}

const IGNORE_CASE: &str = "(?i)";

/// A pattern without capitals ignores case.
pub(crate) fn pattern(typed: &str) -> Result<Regex, regex::Error> {
    Regex::new(&format!("{}{typed}", if typed.contains(char::is_uppercase) { "" } else { IGNORE_CASE }))
}

pub(crate) fn as_typed(pattern: &Regex) -> &str {
    pattern.as_str().strip_prefix(IGNORE_CASE).unwrap_or(pattern.as_str())
}
