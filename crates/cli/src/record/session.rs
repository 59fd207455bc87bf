//! One recording from start to end: launch or attach, collect until the tree has ended, finish the file.

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use heaplapse_analysis::{text, units};
use heaplapse_collector::{Clock, Collector, Inbox, Options, Program, exit_of, name_of};
use heaplapse_format::{Exit, Warning, WarningKind, parallel};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::custody::Custody;
use super::keeper::Keeper;
use super::last_resort::LastResort;
use super::launch::{self, Launch};
use super::library::Library;
use super::naming::Progress;
use super::outcome::{Failure, Finished};
use super::output::Output;
use super::running::{self, Running};
use super::settings::Settings;
use super::signals::Signals;
use super::stream::Stream;
use super::system::{self, ChildEvent};
use super::tree::Tree;
use super::{engine, summary};
use crate::failure;

/// News that comes within this time is taken in together. Waking the collector for each piece would
/// cost the program, which does the waking.
const NEWS_PAUSE: Duration = Duration::from_millis(2);
/// Children that outlive the first process by less than this are not worth a word.
const WAIT_NOTICE_NS: u64 = 500_000_000;
/// A smaller file is read at once anyway, and a larger one would take as much memory again as the collector has.
const READ_AHEAD_BYTES: Range<u64> = 16 << 10..128 << 10;

/// What becomes of stdin, stdout and the other descriptors that the program has inherited.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Descriptors {
    /// The program alone has them, as it would without `record`.
    Release,
    /// The caller has more to run or to print.
    Keep,
}

/// Must be called on the process's first thread, to which the kernel gives orphans.
pub(crate) fn record(settings: &Settings, descriptors: Descriptors) -> Result<Finished, Failure> {
    system::map_large_blocks();
    let launch = Launch::find(&settings.command)?;
    let mut options = settings.options.clone();
    // Some go into the file's name, so they are masked here already.
    options.labels = options.arguments.labels(&engine::labels().into_iter().chain(options.labels).collect());
    let output = prepare_output(settings, &settings.command, &options)?;
    let signals = Signals::hold().context("cannot take over signals")?;
    let library = Library::extract()?;
    let inbox = Inbox::open(library.folder.as_deref()).context("cannot open a socket for the recorder")?;
    let session = inbox.session(&options, system::PID_PLACEHOLDER);
    let (tree, clock) = (Tree::adopt_orphans(), Clock::start());
    let pid = launch.start(&settings.command, &library.path, &session, &signals.held)?;
    let last_resort = LastResort::wait_for(pid);
    let mut program = Program::new(pid, settings.command.clone());
    program.obstacle = launch.obstacle;

    // Only now, so that the program has the limit that it would have had.
    let descriptor_limit = raise_descriptor_limit();
    let signals = Rc::new(RefCell::new(signals));
    let started = match Place::open(output, &signals, pid) {
        Ok((place, out)) => {
            Collector::start(&options, inbox, clock, &program, out).map(|collector| (collector, place))
        }
        Err(error) => {
            inbox.dismiss();
            Err(error)
        }
    };
    if descriptors == Descriptors::Release {
        launch::release_descriptors();
    }
    let subject = Subject::Launched { last_resort, tree };
    let mut session = Session { settings, signals, subject, clock, pid, exit: None, ended_ns: 0 };
    let path = match started {
        Ok((collector, place)) => session.record(collector, &place),
        Err(error) => {
            failure::say(&format!("cannot write the recording: {error}. The program runs on unrecorded"));
            session.wait_for_program();
            None
        }
    };
    let _ = setrlimit(Resource::Nofile, descriptor_limit);
    let interrupted = session.signals.borrow_mut().finish();
    Ok(Finished { path, exit: session.exit(), interrupted })
}

/// Returns where the recording is, unless it is lost. On an error the process is as it was, and there is no file.
pub(super) fn record_running(settings: &Settings, pid: u32) -> anyhow::Result<Option<PathBuf>> {
    system::map_large_blocks();
    let name = running::describe(pid);
    let refusal = || format!("cannot attach to {name}");
    let running = Running::find(pid).with_context(refusal)?;
    let mut options = settings.options.clone();
    options.labels = options.arguments.labels(&options.labels);
    let output = prepare_output(settings, &running.command, &options)?;
    let signals = Rc::new(RefCell::new(Signals::hold().context("cannot take over signals")?));
    let library = Library::extract()?;
    raise_descriptor_limit();
    let mut inbox =
        Inbox::open(library.folder.as_deref()).context("cannot open a socket for the recorder")?;
    let (keeper, program) = running.attach(&options, &mut inbox, &library.path).with_context(refusal)?;

    let clock = Clock::start();
    let started = Place::open(output, &signals, pid)
        .and_then(|(place, out)| Ok((Collector::start(&options, inbox, clock, &program, out)?, place)));
    drop(program);
    let subject = Subject::Attached(keeper);
    let mut session = Session { settings, signals, subject, clock, pid, exit: None, ended_ns: 0 };
    let path = started.context("cannot write the recording").map(|(collector, place)| {
        session.say(&format!("attached to {name}; Ctrl-C detaches and leaves it running"));
        session.record(collector, &place)
    });
    if let Subject::Attached(keeper) = session.subject {
        keeper.finish().iter().for_each(|trouble| failure::say(&format!("warning: {trouble}")));
    }
    path
}

fn prepare_output(settings: &Settings, command: &[OsString], options: &Options) -> anyhow::Result<Output> {
    let output = Output::prepare(settings.output.as_deref(), command, &options.labels)?;
    if options.keep.is_some() {
        output.check_for_keeping()?;
    }
    Ok(output)
}

/// Returns the limit as it was.
fn raise_descriptor_limit() -> Rlimit {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    limit
}

/// Where the recording goes.
struct Place {
    path: PathBuf,
    /// `None` for a pipe or a device.
    custody: Option<Custody>,
}

impl Place {
    fn open(
        mut output: Output,
        signals: &Rc<RefCell<Signals>>,
        program: u32,
    ) -> io::Result<(Self, Box<dyn Write>)> {
        let home = output.home.take();
        let (file, path) = output.open()?;
        if !file.metadata()?.is_file() {
            return Ok((
                Self { path, custody: None },
                Box::new(Stream::new(file, Rc::clone(signals), program)?),
            ));
        }
        let custody = Custody::new(file, &path, home);
        Ok((Self { path, custody: Some(custody.clone()) }, Box::new(custody)))
    }

    /// The path, if the recording can be read back there.
    fn readable(&self) -> Option<&Path> {
        self.custody.as_ref()?.is_in_place().then_some(&self.path)
    }
}

/// What `record` is to the first process.
enum Subject {
    /// Its parent, which stands in for it.
    Launched { last_resort: LastResort, tree: Tree },
    /// A stranger, which passes no signal on and waits for nothing.
    Attached(Keeper),
}

struct Session<'a> {
    settings: &'a Settings,
    signals: Rc<RefCell<Signals>>,
    subject: Subject,
    clock: Clock,
    pid: u32,
    /// How and when the first process ended, once it has.
    exit: Option<Exit>,
    ended_ns: u64,
}

impl Session<'_> {
    /// Returns where the recording is, unless it is lost.
    fn record(&mut self, mut collector: Collector, place: &Place) -> Option<PathBuf> {
        if let Some(custody) = place.custody.clone() {
            collector.keep_in(custody.clone());
            collector.accept_marks(move |file| custody.is(file));
        }
        let has_summary = !self.settings.quiet && self.settings.series.is_none();
        let (written, ahead) = match self.collect(&mut collector) {
            Ok(()) => {
                collector.stop_thinning();
                let reads_ahead = has_summary && READ_AHEAD_BYTES.contains(&collector.bytes_written());
                let path = place.readable().filter(|_| reads_ahead);
                parallel::both(path.is_some(), || self.finish(collector), || summary::read_ahead(path?))
            }
            Err(error) => {
                collector.abandon();
                (Err(error), None)
            }
        };
        if let Err(error) = &written {
            failure::say(&format!("cannot write {}: {error}. The recording ends here", place.path.display()));
            self.wait_for_program();
        }
        let path = place.custody.as_ref().map_or_else(|| Some(place.path.clone()), Custody::settle)?;
        if let Subject::Launched { last_resort, .. } = &self.subject {
            last_resort.file_is_closed(self.exit());
        }
        if has_summary {
            summary::print(&path, ahead.filter(|_| place.readable().is_some()), &self.settings.folding);
        }
        Some(path)
    }

    fn exit(&self) -> Exit {
        self.exit.unwrap_or(Exit::StillRunning)
    }

    fn finish(&mut self, collector: Collector) -> io::Result<()> {
        let living = collector.living();
        let (collected, program) = (collector.stop(), self.program());
        if let Subject::Attached(keeper) = &self.subject {
            keeper.detach_from(&living);
            self.exit = Some(collected.first_exit());
        }
        let mut progress = Progress::start();
        collected.finish(self.exit(), |frames, module| {
            if !self.settings.quiet {
                progress.show(frames, module);
            }
            !self.signals.borrow_mut().skips_naming(program)
        })
    }

    /// The first process's pid, while it runs and `record` stands in for it.
    fn program(&self) -> Option<u32> {
        (self.exit.is_none() && matches!(self.subject, Subject::Launched { .. })).then_some(self.pid)
    }

    /// Runs until there is nothing left to record, or a limit is reached.
    fn collect(&mut self, collector: &mut Collector) -> io::Result<()> {
        let limit_ns = self
            .settings
            .duration
            .map_or(u64::MAX, |duration| duration.as_nanos().try_into().unwrap_or(u64::MAX));
        let (mut had_news, mut has_said_waiting) = (false, false);
        loop {
            let notice_ns = if self.exit.is_some() && !has_said_waiting {
                self.ended_ns + WAIT_NOTICE_NS
            } else {
                u64::MAX
            };
            let deadline_ns = collector.due_ns().min(limit_ns).min(notice_ns);
            self.sleep(
                collector,
                Duration::from_nanos(deadline_ns.saturating_sub(self.clock.now_ns())),
                had_news,
            );

            let was_waiting = self.exit.is_some();
            self.signals.borrow_mut().handle_with(self.program(), || collector.scan());
            let asks_to_end = self.signals.borrow_mut().take_request_to_end();
            had_news = collector.take_news();
            match self.subject {
                Subject::Launched { .. } => self.reap_children(collector),
                Subject::Attached(_) if asks_to_end || collector.has_nothing_left() => return Ok(()),
                Subject::Attached(_) => {}
            }
            let now_ns = self.clock.now_ns();
            if let Subject::Launched { tree, .. } = &self.subject
                && self.exit.is_some()
            {
                let Some(others) = tree.remaining().filter(|_| self.settings.waits_for_children) else {
                    return Ok(());
                };
                if was_waiting && asks_to_end {
                    return Ok(());
                }
                if now_ns >= notice_ns {
                    has_said_waiting = true;
                    self.say_waiting(&others);
                }
            }
            if now_ns >= limit_ns {
                self.say(&format!("{} have passed; the program runs on", units::time(limit_ns)));
                return Ok(());
            }
            collector.keep_time()?;
            if let Some(limit) =
                self.settings.max_file_bytes.filter(|&limit| collector.bytes_written() >= limit)
            {
                let message = format!(
                    "the recording ended at --max-file-size ({}), and the program ran on",
                    units::size(limit)
                );
                collector.warn(Warning::new(WarningKind::Limit, message));
                return Ok(());
            }
        }
    }

    fn sleep(&self, collector: &Collector, longest: Duration, had_news: bool) {
        let [messages, deaths] = collector.descriptors();
        let signals = self.signals.borrow();
        let mut sources = [signals.held.descriptor.as_fd(), messages, deaths, collector.mark_descriptor()]
            .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        let (sources, longest) =
            if had_news { (&mut sources[..1], longest.min(NEWS_PAUSE)) } else { (&mut sources[..], longest) };
        let _ = rustix::event::poll(sources, longest.try_into().ok().as_ref());
    }

    fn reap_children(&mut self, collector: &mut Collector) {
        loop {
            match system::next_child_event() {
                ChildEvent::Ended { pid } => {
                    // The collector looks at the zombie first.
                    let reap = || exit_of(system::reap(pid));
                    let exit = if matches!(&self.subject, Subject::Launched { tree, .. } if tree.is_stranger(pid))
                    {
                        reap()
                    } else {
                        collector.child_ended(pid, reap)
                    };
                    if pid == self.pid && self.exit.is_none() {
                        self.program_ended(exit);
                    }
                }
                ChildEvent::Stopped { pid, signal } if pid == self.pid => {
                    let mut signals = self.signals.borrow_mut();
                    signals.handle(Some(pid));
                    signals.program_stopped(pid, signal);
                }
                ChildEvent::Stopped { .. } => {}
                ChildEvent::Nothing | ChildEvent::NoChildren => return,
            }
        }
    }

    fn program_ended(&mut self, exit: Exit) {
        self.exit = Some(exit);
        self.ended_ns = self.clock.now_ns();
        if let Subject::Launched { last_resort, .. } = &self.subject {
            last_resort.program_ended(exit);
        }
    }

    /// With nothing to record, `record` still stands in for the program until that ends.
    fn wait_for_program(&mut self) {
        if let Some(pid) = self.program() {
            let exit = self.signals.borrow_mut().stand_in_for(pid);
            self.program_ended(exit);
        }
    }

    fn say_waiting(&self, others: &[u32]) {
        let name = |&pid: &u32| format!("{} (pid {pid})", text::shorten(&name_of(pid), 30));
        let mut names = others.iter().take(3).map(name).collect::<Vec<_>>().join(", ");
        if others.is_empty() || others.len() > 3 {
            names += if others.is_empty() { "its children" } else { " and others" };
        }
        self.say(&format!("the program has ended; waiting for {names}. Ctrl-C finishes the recording and leaves them running"));
    }

    fn say(&self, message: &str) {
        if !self.settings.quiet {
            failure::say(message);
        }
    }
}
