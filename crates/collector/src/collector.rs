//! The steps of a recording, in the order that keeps news, deaths and counts consistent.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use heaplapse_format::extras::{Counted, Counting, LostInAll, Max, Sum};
use heaplapse_format::{End, Exit, Header, ProcessId, Warning};
use heaplapse_inspect::Obstacle;
use heaplapse_keep::Home;
use heaplapse_shm::note::Note;
use heaplapse_text as text;

use crate::clock::Clock;
use crate::context::Context;
use crate::ids::Pid;
use crate::image::past::Past;
use crate::inbox::question::Asked;
use crate::inbox::{self, Inbox};
use crate::linked_in;
use crate::marks::Marks;
use crate::options::Options;
use crate::output::Sink;
use crate::output::records::Records;
use crate::output::symbolize::Symbolizer;
use crate::probes::{Probes, procfs};
use crate::tree::Tree;
use crate::tree::arrival::{Arrival, Kind};
use crate::warnings;

/// Leaves time for naming within the 2 s after which a change is in the file.
const FLUSH_EVERY_NS: u64 = 1_500_000_000;
/// So many new nodes of the stack tree are written at once. Their rows take much memory, and would hardly compress better later.
const FLUSH_STACKS: usize = 1 << 16;
/// Calls that are under way at an interval's end get this long to finish, so that its rows show one
/// moment. What takes longer counts in a later interval.
const SETTLE_TIME: Duration = Duration::from_millis(2);
/// No interval follows the last.
const LAST_SETTLE_TIME: Duration = Duration::from_millis(200);
/// Most threads have begun their next turn after this, which makes the last one final.
const SETTLE_STEP: Duration = Duration::from_micros(200);
/// Thinning takes a quarter of the time until it is done, in steps of this length at most.
const THINNING_STEP: Duration = Duration::from_millis(25);
/// In a backlog, the descriptors of the dead are given up after this many messages.
const BACKLOG_STEP: usize = 256;
/// If names take longer than this at the end, the counts are written first, in case `record` is killed.
const NAMING_PATIENCE: Duration = Duration::from_millis(300);

/// The first process of a recording.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Program {
    pub pid: u32,
    pub command: Vec<OsString>,
    /// Why it runs without the recorder, if it does.
    pub obstacle: Option<Obstacle>,
    /// Of one that was running already, and has been attached to.
    pub past: Option<Past>,
}

impl Program {
    pub fn new(pid: u32, command: Vec<OsString>) -> Self {
        Self { pid, command, obstacle: None, past: None }
    }

    /// As a recorder sends it: each word ends in a zero.
    fn command_line(&self) -> Vec<u8> {
        self.command.iter().flat_map(|word| [word.as_encoded_bytes(), &[0]].concat()).collect()
    }

    /// What is known of it until its recorder is heard.
    fn arrival(&self, clock: Clock) -> io::Result<Arrival> {
        Ok(Arrival {
            pid: Pid::new(self.pid.into()).ok_or(io::ErrorKind::InvalidInput)?,
            parent_pid: None,
            at_ns: clock.start_ns,
            command: self.command_line(),
            pidfd: None,
            kind: Kind::Unseen(self.obstacle.unwrap_or(Obstacle::NeverLoaded)),
        })
    }
}

/// Writes one recording. It does nothing between calls.
pub struct Collector {
    options: Options,
    clock: Clock,
    inbox: Inbox,
    marks: Marks,
    tree: Tree,
    probes: Probes,
    sink: Sink,
    flush_ns: u64,
    flushed_stacks: usize,
    home: Option<Box<dyn Home>>,
}

impl Collector {
    /// Writes the header to `out` at once. If that fails, the program is told to stop counting.
    ///
    /// A thread is started to name frames, with the caller's signal mask.
    pub fn start(
        options: &Options,
        inbox: Inbox,
        clock: Clock,
        program: &Program,
        out: Box<dyn Write>,
    ) -> io::Result<Self> {
        let begin = || -> io::Result<_> {
            let header = header(options, clock, program)?;
            let tree = Tree::new(program.arrival(clock)?, header.host.clone())?;
            // Before the header shows its id, so that nobody else can take the socket's name.
            let marks = Marks::new(header.id)?;
            Ok((tree, marks, Records::start(out, &header, options.keep)?))
        };
        let (tree, marks, records) = match begin() {
            Ok(begun) => begun,
            Err(error) => {
                inbox.dismiss();
                return Err(error);
            }
        };
        let mut collector = Self {
            options: options.clone(),
            clock,
            inbox,
            marks,
            tree,
            probes: Probes::new(options),
            sink: Sink::new(options, clock, records),
            flush_ns: FLUSH_EVERY_NS,
            flushed_stacks: 0,
            home: None,
        };
        let is_off = !options.python.counts_objects();
        collector.sink.records.add_extra(Counted::new(Counting::PythonObjects, Max(false), Max(is_off)));
        if options.leaks {
            collector.sink.records.add_extra(LostInAll::new(Sum(0), Sum(0), Max(false)));
        }
        linked_in::state(false, false, &mut collector.sink.records);
        if let Some(past) = &program.past {
            collector.begin_attached(past.clone());
        }
        if program.obstacle.is_some() {
            collector.with_tree(Tree::begin_first_unseen);
        }
        Ok(collector)
    }

    fn begin_attached(&mut self, mut past: Past) {
        self.sink.records.add_extra(Counted::new(Counting::SinceAttach, Max(true), Max(false)));
        self.warn(warnings::attached());
        let kept =
            past.files.iter().filter_map(|(key, file)| Some((*key, self.inbox.keep_file(*key, file)?)));
        past.files = kept.collect();
        self.tree.first_past = Some(past);
    }

    /// Whether every process that it has heard of has ended.
    pub fn has_nothing_left(&self) -> bool {
        self.tree.is_empty()
    }

    /// The processes that are being recorded.
    pub fn living(&self) -> Vec<u32> {
        self.tree.living().map(Pid::get).collect()
    }

    fn with_tree<T>(&mut self, step: impl FnOnce(&mut Tree, &mut Context) -> T) -> T {
        let Self { options, inbox, tree, probes, sink, .. } = self;
        step(tree, &mut Context { options, sink, probes, files: inbox })
    }

    /// These become readable when there is something for [`Self::take_news`].
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.inbox.descriptor(), self.tree.descriptor()]
    }

    /// Lets [`send_mark`](crate::send_mark) in, with a file that `is_recording` knows for the one being written.
    pub fn accept_marks(&mut self, is_recording: impl Fn(&File) -> bool + 'static) {
        self.marks.accept_from_writers_of(is_recording);
    }

    /// Like [`Self::descriptors`], for a collector that accepts marks.
    pub fn mark_descriptor(&self) -> BorrowedFd<'_> {
        self.marks.descriptor()
    }

    /// When [`Self::take_news`] or [`Self::keep_time`] next has something to do, on the recording's clock.
    pub fn due_ns(&self) -> u64 {
        if self.inbox.has_question() {
            return 0;
        }
        self.sink.intervals.end_ns().min(self.flush_ns)
    }

    /// Says where the file is, so that [`Options::keep`] can put a thinner one in its place.
    pub fn keep_in(&mut self, home: impl Home + 'static) {
        self.home = Some(Box::new(home));
    }

    /// Leaves a small file as thin as it can be. After this, the file stays in its place.
    pub fn stop_thinning(&mut self) {
        if let Some(mut home) = self.home.take() {
            self.sink.records.thin(|keeper| keeper.thin_at_end(&mut *home));
        }
    }

    pub fn bytes_written(&self) -> u64 {
        self.sink.records.bytes_written()
    }

    pub fn warn(&mut self, warning: Warning) {
        self.sink.records.warn(warning);
    }

    /// Takes in the processes that have started and ended, and answers questions. Returns whether any
    /// process had news.
    pub fn take_news(&mut self) -> bool {
        // First, so that whatever came before a mark is heard before its interval ends.
        self.marks.hear();
        let dead = self.tree.take_deaths();
        let had_news = self.hear_and_bury(&dead) || !dead.is_empty();
        self.inbox.take_questions(|_| true).into_iter().for_each(|asked| self.answer(asked));
        had_news
    }

    /// With [`Options::leaks`], scans all processes now: they are about to get a signal that may end them.
    pub fn scan(&mut self) {
        self.with_tree(|tree, context| tree.scan(None, false, context));
    }

    /// Each kind of question has an arm here. The program goes on once the reply is used or dropped.
    fn answer(&mut self, asked: Asked) {
        match asked.note() {
            Some(Note::Mark { .. }) => {
                let process = self.tree.id_of(asked.pid);
                self.marks.hear_program(asked, process, &mut self.sink);
            }
            Some(Note::LastScan {}) => {
                self.with_tree(|tree, context| tree.scan(Some(asked.pid), true, context))
            }
            Some(Note::FindAllocators { .. } | Note::Patched { .. }) => {
                self.with_tree(|tree, context| linked_in::answer(&asked, tree, context));
            }
            _ => {}
        }
    }

    /// Deaths are listed first: whatever a dead process has said is then in the inbox. Returns whether
    /// there were messages.
    fn hear_and_bury(&mut self, dead: &[(Pid, ProcessId)]) -> bool {
        let mut count = 0;
        let was_late = self.sink.intervals.is_late();
        while let Some(message) = self.inbox.next() {
            self.with_tree(|tree, context| tree.hear(message, context));
            count += 1;
            // After a long stop there are thousands, and most have ended. But a later message may yet
            // say that one ended by `exec`.
            if count % BACKLOG_STEP == 0 {
                self.tree.release_dead();
            }
        }
        // A process need not wait for these, and the warnings at its end depend on them.
        let is_about_allocators =
            |asked: &Asked| matches!(asked.note(), Some(Note::FindAllocators { .. } | Note::Patched { .. }));
        self.inbox.take_questions(is_about_allocators).into_iter().for_each(|asked| self.answer(asked));
        if count >= BACKLOG_STEP {
            self.with_tree(|tree, context| tree.bury(&tree.released(), context));
        }
        let accepted = self.inbox.take_accepted();
        if was_late && accepted > 0 && procfs::socket_backlog().is_some_and(|backlog| accepted > backlog) {
            self.warn(warnings::backlog_overflowed());
        }
        self.with_tree(|tree, context| tree.bury(dead, context));
        count > 0
    }

    /// A child of the caller's is a zombie. `reap` is called once the last look at it has been taken.
    pub fn child_ended(&mut self, pid: u32, reap: impl FnOnce() -> Exit) -> Exit {
        let Some(pid) = Pid::new(pid.into()) else { return reap() };
        self.hear_and_bury(&[]);
        self.with_tree(|tree, context| tree.child_ended(pid, reap, context))
    }

    /// Ends the interval and writes to the file, if it is time to. After a failure to write, the
    /// collector can only be abandoned.
    pub fn keep_time(&mut self) -> io::Result<()> {
        let is_due = self.clock.now_ns() >= self.due_ns();
        if self.marks.are_waiting() && self.sink.intervals.try_to_end_now() {
            self.end_interval_at_marks();
        } else if self.sink.intervals.is_over() {
            self.end_interval(|_, _| {});
        }
        self.sink.catalog.exchange_with_symbolizer(&mut self.sink.records);
        let now_ns = self.clock.now_ns();
        let has_many_new = is_due && self.sink.catalog.stack_count() >= self.flushed_stacks + FLUSH_STACKS;
        // The collector may be killed with the program.
        if now_ns >= self.flush_ns || has_many_new || self.tree.is_short_of_memory() {
            self.sink.hand_over();
            self.sink.records.flush();
            self.flush_ns = now_ns + FLUSH_EVERY_NS;
            self.flushed_stacks = self.sink.catalog.stack_count();
        }
        if let Some(home) = self.home.as_mut().filter(|_| is_due) {
            let time = THINNING_STEP.min(self.options.interval / 4);
            self.sink.records.thin(|keeper| keeper.thin(&mut **home, time));
        }
        self.sink.records.check()
    }

    /// The step for the marks that are waiting. They share one moment.
    fn end_interval_at_marks(&mut self) {
        self.end_interval(|tree, context| tree.scan(None, false, context));
        self.marks.set(&mut self.sink);
    }

    /// Closes the epoch of every process, and sums what they did in it. `last_step` still belongs to it.
    fn end_interval(&mut self, last_step: impl FnOnce(&mut Tree, &mut Context)) {
        self.with_tree(Tree::look_for_silent_arrivals);
        let dead = self.tree.poll_deaths();
        if !dead.is_empty() {
            self.hear_and_bury(&dead);
        }
        self.sink.intervals.catch_up_with_clock();
        self.with_tree(last_step);
        self.settle(SETTLE_TIME.min(self.options.interval / 2));
        self.with_tree(Tree::collect);
    }

    fn settle(&mut self, patience: Duration) {
        let (mut unsettled, start) = (self.tree.close_epochs(), Instant::now());
        while !unsettled.is_empty() && start.elapsed() < patience {
            std::thread::sleep(SETTLE_STEP);
            self.with_tree(|tree, context| unsettled.retain(|&pid| !tree.has_settled(pid, context)));
        }
    }

    /// Takes the last counts, and lets the processes that still run stop counting.
    pub fn stop(mut self) -> Collected {
        while self.take_news() && !self.tree.is_empty() && !self.sink.intervals.is_over() {}
        if self.marks.are_waiting() && self.sink.intervals.try_to_end_now() {
            self.end_interval_at_marks();
        }
        self.with_tree(Tree::stop_waiting);
        self.with_tree(|tree, context| tree.scan(None, true, context));
        self.tree.detach();
        self.settle(LAST_SETTLE_TIME);
        let duration_ns = self.with_tree(Tree::finish);

        let first_exit = self.tree.first_exit.unwrap_or_default();
        let Self { options, mut sink, .. } = self;
        // A folder need not exist before the program has run.
        for folder in options.io_paths.iter().filter(|folder| !folder.exists()) {
            if !sink.endpoints.has_any_below(folder) {
                sink.records.warn(warnings::missing_io_path(folder));
            }
        }
        sink.hand_over();
        Collected {
            records: sink.records,
            symbolizer: sink.catalog.into_symbolizer(),
            first_exit,
            duration_ns,
        }
    }

    /// Lets the processes stop counting, and leaves the file as it is.
    pub fn abandon(self) {
        self.tree.detach();
        self.inbox.dismiss();
    }
}

/// A recording that has all its counts, and lacks some names and its end.
pub struct Collected {
    records: Records,
    symbolizer: Symbolizer,
    first_exit: Exit,
    duration_ns: u64,
}

impl Collected {
    /// How the first process has ended, as far as that is known without being its parent.
    pub fn first_exit(&self) -> Exit {
        self.first_exit
    }

    /// Waits for the names, and ends the file. `exit` is that of the first process.
    ///
    /// During a long wait, `keep_waiting` is asked now and then, with the number of frames that are
    /// left and the path of the module in hand.
    pub fn finish(self, exit: Exit, keep_waiting: impl FnMut(usize, &str) -> bool) -> io::Result<()> {
        let Self { mut records, symbolizer, duration_ns, .. } = self;
        if symbolizer.is_busy_for(NAMING_PATIENCE) {
            records.flush();
        }
        records.check()?;
        symbolizer.finish(keep_waiting).into_iter().for_each(|record| records.add(record));
        records.finish(End { duration_ns, exit })
    }
}

fn header(options: &Options, clock: Clock, program: &Program) -> io::Result<Header> {
    Ok(Header {
        id: inbox::random()?,
        sources: Vec::new(),
        command: options.arguments.words(&program.command_line()),
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        labels: options.arguments.labels(&options.labels),
        start_unix_ns: clock.start_unix_ns,
        interval_ns: options.interval.as_nanos() as u64,
        mode: options.mode,
        measured: options.measured,
        io_paths: options
            .io_paths
            .iter()
            .map(|path| text::from_bytes(path.as_os_str().as_encoded_bytes()))
            .collect(),
    })
}
