//! A collector without a socket or a loop, whose intervals end when a test says so.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use heaplapse_format::{
    End, Exit, Header, Interval, Location, Measured, Reader, Record, SiteRow, StackId, WarningKind,
};
use heaplapse_inspect::Obstacle;

use super::recorder::{Process, SEGMENT_BYTES};
use crate::clock::Clock;
use crate::context::Context;
use crate::ids::{ImageKey, Pid};
use crate::options::Options;
use crate::output::Sink;
use crate::output::records::Records;
use crate::probes::Probes;
use crate::probes::files::ModuleFiles;
use crate::protocol::segment::Area;
use crate::tree::Tree;
use crate::tree::arrival::{Arrival, Hello, Kind, Message};

/// The key of the first process.
pub(super) const FIRST_KEY: u64 = 1;

/// A stand-in, so that no real process is looked at. The first process has number 0.
pub(super) fn pid(number: u32) -> Pid {
    Pid::stand_in(1000 + number)
}

/// Of a program that was not forked.
pub(super) fn arrival(number: u32, command: &str, kind: Kind) -> Arrival {
    let command = command.split_terminator(' ').flat_map(|word| [word.as_bytes(), &[0]].concat()).collect();
    Arrival { pid: pid(number), parent_pid: None, at_ns: 0, command, pidfd: None, kind }
}

pub(super) fn hello(key: u64, parent_key: u64, area: Option<Area>) -> Kind {
    Kind::Recorded(Hello {
        key: ImageKey::new(key),
        parent_key: ImageKey::new(parent_key),
        inner_pid: None,
        area,
    })
}

struct NoFiles;

impl ModuleFiles for NoFiles {
    fn file(&mut self, _key: u64) -> Option<Arc<File>> {
        None
    }
}

#[derive(Clone, Default)]
struct Bytes(Rc<RefCell<Vec<u8>>>);

impl Write for Bytes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) struct Bench {
    options: Options,
    tree: Tree,
    sink: Sink,
    probes: Probes,
    file: Bytes,
}

impl Bench {
    /// Before any process has been heard of.
    pub(super) fn empty() -> Self {
        let measured = Measured { hardware: false, ..Measured::default() };
        let options = Options {
            interval: Duration::from_secs(3600),
            measured,
            memory_parts: false,
            ..Options::default()
        };
        let header = Header { interval_ns: options.interval.as_nanos() as u64, ..Header::default() };
        let file = Bytes::default();
        Self {
            tree: Tree::new(arrival(0, "first", Kind::Unseen(Obstacle::NeverLoaded)), "host".into()).unwrap(),
            sink: Sink::new(
                &options,
                Clock::start(),
                Records::start(Box::new(file.clone()), &header, None).unwrap(),
            ),
            probes: Probes::new(&options),
            options,
            file,
        }
    }

    /// With its first process started.
    pub(super) fn new() -> (Self, Process) {
        let mut bench = Self::empty();
        let process = bench.start(0, "first --flag", FIRST_KEY, 0);
        (bench, process)
    }

    pub(super) fn start(&mut self, number: u32, command: &str, key: u64, parent_key: u64) -> Process {
        let process = Process::new();
        self.hear(Message::Started(arrival(
            number,
            command,
            hello(key, parent_key, Some(process.area(SEGMENT_BYTES))),
        )));
        process
    }

    fn with_tree<T>(&mut self, step: impl FnOnce(&mut Tree, &mut Context) -> T) -> T {
        let Self { options, tree, sink, probes, .. } = self;
        step(tree, &mut Context { options, sink, probes, files: &mut NoFiles })
    }

    pub(super) fn hear(&mut self, message: Message) {
        self.with_tree(|tree, context| tree.hear(message, context));
    }

    /// The first half of an interval's end. Returns whether any process had something to read.
    pub(super) fn close_epoch(&mut self) -> bool {
        self.with_tree(Tree::look_for_silent_arrivals);
        !self.tree.close_epochs().is_empty()
    }

    pub(super) fn has_settled(&mut self) -> bool {
        self.with_tree(|tree, context| tree.has_settled(pid(0), context))
    }

    /// The second half.
    pub(super) fn collect(&mut self) {
        self.with_tree(Tree::collect);
    }

    pub(super) fn end_interval(&mut self) {
        self.close_epoch();
        self.has_settled();
        self.collect();
    }

    /// `exit` is what `record` gets from `wait`.
    pub(super) fn reap(&mut self, number: u32, exit: Exit) {
        self.with_tree(|tree, context| tree.child_ended(pid(number), || exit, context));
    }

    /// The process that was the `id`th to start is seen to have died, but not how.
    pub(super) fn bury(&mut self, number: u32, id: u32) {
        self.with_tree(|tree, context| tree.bury(&[(pid(number), heaplapse_format::ProcessId(id))], context));
    }

    pub(super) fn finish(mut self) -> Recording {
        self.with_tree(Tree::stop_waiting);
        self.tree.detach();
        let duration_ns = self.with_tree(Tree::finish);
        self.sink.hand_over();
        self.sink.records.finish(End { duration_ns, exit: Exit::Unknown }).unwrap();
        Recording(Reader::new(&self.file.0.borrow()[..]).unwrap().map(Result::unwrap).collect())
    }
}

/// The payloads of all records of one kind.
macro_rules! all {
    ($recording:expr, $kind:ident) => {
        Vec::from_iter($recording.0.iter().filter_map(|record| match record {
            heaplapse_format::Record::$kind(payload) => Some(payload),
            _ => None,
        }))
    };
}
pub(super) use all;

pub(super) struct Recording(pub(super) Vec<Record>);

impl Recording {
    pub(super) fn interval(&self, index: u64) -> &Interval {
        all!(self, Interval).into_iter().find(|interval| interval.index == index).unwrap()
    }

    pub(super) fn heap_rows(&self) -> Vec<SiteRow> {
        all!(self, Interval).iter().flat_map(|interval| interval.heap.clone()).collect()
    }

    /// The index of each interval in which bytes were allocated, and how many.
    pub(super) fn allocated(&self) -> Vec<(u64, u64)> {
        let bytes = |interval: &Interval| interval.heap.iter().map(|row| row.allocated_bytes).sum();
        let all = all!(self, Interval).into_iter().map(|interval| (interval.index, bytes(interval)));
        all.filter(|&(_, bytes)| bytes != 0).collect()
    }

    /// Outermost first. A frame that is no code has its kind's name.
    pub(super) fn stack(&self, id: StackId) -> Vec<String> {
        let Some(index) = id.index().checked_sub(1) else { return Vec::new() };
        let node = all!(self, Stack)[index];
        let frame = match all!(self, Location)[node.location.index()] {
            Location::Code { address, .. } => address.to_string(),
            mark => format!("{mark:?}"),
        };
        [self.stack(node.caller), vec![frame]].concat()
    }

    /// In the order in which the images began.
    pub(super) fn exits(&self) -> Vec<Exit> {
        let mut ends = all!(self, ProcessEnd);
        ends.sort_by_key(|end| end.process);
        ends.iter().map(|end| end.exit).collect()
    }

    /// Without those about the made-up module, which come whenever its names have been looked for.
    pub(super) fn warnings(&self) -> Vec<&str> {
        let warnings = all!(self, Warning).into_iter().filter(|warning| !warning.is(WarningKind::NoSymbols));
        warnings.map(|warning| &*warning.kind).collect()
    }
}
