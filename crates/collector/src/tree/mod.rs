//! Which images exist, whose children they are, and how they ended. Each reads its own shared memory.

pub(crate) mod arrival;
mod ending;
mod guests;

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::sync::Arc;

use heaplapse_format::{Exit, Process, ProcessId, Record};
use heaplapse_inspect::Obstacle;
use rustc_hash::{FxHashMap, FxHashSet};

use self::arrival::{Arrival, Hello, Kind, Message};
use self::ending::Ending;
use self::guests::Hosts;
use crate::context::Context;
use crate::ids::{ImageKey, Pid};
use crate::image::counts::Reaped;
use crate::image::end::Cause;
use crate::image::identity::Identity;
use crate::image::past::Past;
use crate::image::vitals::Baseline;
use crate::image::{Image, Inheritance};
use crate::limits::Limits;
use crate::memory::{Images, Ledger, Origin};
use crate::probes::life::{Deaths, Life};
use crate::probes::procfs;
use crate::protocol::segment::Guest;
use crate::{clock, warnings};

/// An `exec` that has not been taken back within this time is looked into.
const EXEC_TIME_NS: u64 = 50_000_000;
/// Ended images are remembered for children that announce themselves late.
const ENDED_KEPT: usize = 256;

pub(crate) struct Tree {
    images: FxHashMap<Pid, Image>,
    hosts: Hosts,
    /// Programs that a process is about to run without the recorder.
    execs: FxHashMap<Pid, Arrival>,
    /// The first process, as it will be shown if its recorder is never heard of.
    first: Option<Arrival>,
    first_pid: Pid,
    /// Until its image has begun, if it was attached to.
    pub(crate) first_past: Option<Past>,
    pub(crate) first_exit: Option<Exit>,
    endings: Vec<Ending>,
    /// What parents have reported in this interval, by the child's pid.
    reaped: FxHashMap<Pid, Reaped>,
    ended: VecDeque<Identity>,
    /// The living pids that are known to have had children.
    parents: FxHashSet<Pid>,
    deaths: Deaths,
    limits: Limits,
    memory: Ledger,
    host: String,
    stand_in_pids: u32,
}

impl Tree {
    pub(crate) fn new(first: Arrival, host: String) -> io::Result<Self> {
        Ok(Self {
            limits: Limits::new(first.pid),
            images: FxHashMap::default(),
            hosts: Hosts::default(),
            execs: FxHashMap::default(),
            first_pid: first.pid,
            first: Some(first),
            first_past: None,
            first_exit: None,
            endings: Vec::new(),
            reaped: FxHashMap::default(),
            ended: VecDeque::new(),
            parents: FxHashSet::default(),
            deaths: Deaths::new()?,
            memory: Ledger::default(),
            host,
            stand_in_pids: 0,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.images.is_empty()
    }

    /// Whether the kernel may kill for lack of memory at any moment, or just has.
    pub(crate) fn is_short_of_memory(&self) -> bool {
        self.limits.is_urgent()
    }

    pub(crate) fn living(&self) -> impl Iterator<Item = Pid> {
        let recorded = self.images.values().filter(|image| image.is_recorded());
        recorded.map(|image| image.identity.pid).filter(|pid| pid.real().is_some())
    }

    /// The image that has a pid, or that had it last.
    pub(crate) fn id_of(&self, pid: Pid) -> Option<ProcessId> {
        let living = self.images.get(&pid).map(|image| &image.identity);
        Some(living.or_else(|| self.ended.iter().rfind(|ended| ended.pid == pid))?.id)
    }

    /// Readable when there is something for [`Self::take_deaths`].
    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.deaths.descriptor()
    }

    pub(crate) fn hear(&mut self, message: Message, context: &mut Context) {
        match message {
            Message::Started(arrival) => {
                self.confirm_exec(arrival.pid, context);
                self.begin(arrival, context);
            }
            Message::Execs(arrival) => {
                self.confirm_exec(arrival.pid, context);
                self.execs.insert(arrival.pid, arrival);
            }
            Message::ExecFailed { pid } => drop(self.execs.remove(&pid)),
            Message::Files { pid, files } => {
                if let Some(image) = self.images.get_mut(&pid) {
                    image.keep_open(files);
                }
            }
        }
    }

    /// The process has a module that may have an allocator, and no symbols to find that by.
    pub(crate) fn note_stripped(&mut self, pid: Pid, key: u64, file: Arc<File>) {
        if let Some(image) = self.images.get_mut(&pid) {
            image.stripped.insert(key, file);
        }
    }

    fn confirm_exec(&mut self, pid: Pid, context: &mut Context) {
        if let Some(arrival) = self.execs.remove(&pid) {
            self.begin(arrival, context);
        }
    }

    fn confirm_execs(&mut self, has_happened: impl Fn(&Arrival) -> bool, context: &mut Context) {
        let pids: Vec<_> =
            self.execs.values().filter(|exec| has_happened(exec)).map(|exec| exec.pid).collect();
        pids.into_iter().for_each(|pid| self.confirm_exec(pid, context));
    }

    /// Stops waiting for the first process's recorder.
    pub(crate) fn begin_first_unseen(&mut self, context: &mut Context) {
        if let Some(first) = self.first.take() {
            self.begin_at(0, first, context);
        }
    }

    fn begin(&mut self, arrival: Arrival, context: &mut Context) {
        if self.first.take_if(|first| first.pid == arrival.pid).is_some() {
            return self.begin_at(0, arrival, context);
        }
        self.begin_first_unseen(context);
        let start_ns = context.sink.intervals.time_of(arrival.at_ns);
        self.begin_at(start_ns, arrival, context);
    }

    fn begin_at(&mut self, start_ns: u64, arrival: Arrival, context: &mut Context) {
        let Arrival { pid, mut parent_pid, command, pidfd, kind, .. } = arrival;
        let (Hello { key, parent_key, inner_pid, area }, obstacle) = match kind {
            Kind::Recorded(hello) => (hello, Obstacle::NoResources),
            Kind::Unseen(obstacle) => (Hello::default(), obstacle),
        };
        let inner_pid = inner_pid.unwrap_or(pid);
        if inner_pid != pid {
            parent_pid = procfs::Stat::read(pid).and_then(|stat| stat.parent_pid);
        }
        if let Some(parent_pid) = parent_pid {
            self.note_parent(parent_pid, context);
        }
        let (predecessor, inheritance) = self.take_place(pid, parent_key, parent_pid, start_ns, context);
        let parent = self.find_parent(parent_key, parent_pid);
        let command = match parent {
            Some(parent) if command.is_empty() => Rc::clone(&parent.command),
            _ => context.options.arguments.words(&command).into(),
        };
        let origin = if parent_key.is_some() { Origin::Fork(parent.map(|it| it.id)) } else { Origin::Exec };
        let parent_id = predecessor.or(parent.map(|parent| parent.id));
        let id = context.sink.records.begin_process(Process {
            pid: pid.get(),
            parent: parent_id,
            command: command.to_vec(),
            host: self.host.clone(),
            labels: Default::default(),
            start_ns,
            heap_seen: area.is_some(),
        });
        match &area {
            Some(area) if area.is_owners() => self.hosts.add(&area.segment),
            Some(_) => {}
            None => context.sink.records.warn(warnings::unseen(obstacle, &command)),
        }
        self.limits.begin(id, pid, parent_id, start_ns, &mut context.sink.records);
        let mut life = Life::of(pid, pidfd);
        self.deaths.watch(&mut life, pid, id);
        let identity = Identity { id, pid, inner_pid, key, command, start_ns };
        if context.options.measures_memory() {
            self.memory.begin(&identity, origin);
        }
        self.images.insert(pid, Image::new(identity, life, area, inheritance, context));
    }

    fn note_parent(&mut self, pid: Pid, context: &mut Context) {
        self.confirm_exec(pid, context);
        if self.images.contains_key(&pid) {
            self.parents.insert(pid);
        }
    }

    /// Ends the image that had the pid. Returns its id if it has exec'd the new one, and what that inherits.
    fn take_place(
        &mut self,
        pid: Pid,
        parent_key: Option<ImageKey>,
        parent_pid: Option<Pid>,
        at_ns: u64,
        context: &mut Context,
    ) -> (Option<ProcessId>, Inheritance) {
        if let Some(past) = self.first_past.take_if(|_| pid == self.first_pid) {
            return (None, Inheritance::Attach(past));
        }
        if parent_key.is_none() {
            let (id, baseline) = self.end_image(pid, Cause::Exec { at_ns }, context).unzip();
            return (id, Inheritance::Exec(baseline.unwrap_or_default()));
        }
        self.end_image(pid, Cause::PidReused { at_ns }, context);
        (
            None,
            Inheritance::Fork(
                self.living_parent(parent_key, parent_pid).map(Image::open_files).unwrap_or_default(),
            ),
        )
    }

    fn living_parent(&self, key: Option<ImageKey>, pid: Option<Pid>) -> Option<&Image> {
        let by_pid = pid.and_then(|pid| self.images.get(&pid));
        match key {
            Some(_) => by_pid.into_iter().chain(self.images.values()).find(|image| image.identity.key == key),
            None => by_pid,
        }
    }

    /// A forked child names its parent by key, and any other has only a pid.
    fn find_parent(&self, key: Option<ImageKey>, pid: Option<Pid>) -> Option<&Identity> {
        let is_parent =
            |other: &&Identity| if key.is_some() { other.key == key } else { Some(other.pid) == pid };
        let living = self.living_parent(key, pid).map(|image| &image.identity);
        living.or_else(|| self.ended.iter().rfind(is_parent))
    }

    fn admit_guests(&mut self, context: &mut Context) {
        for Guest { pid, key, parent_key, at_ns, area } in
            self.hosts.take_new_guests(&mut context.sink.records)
        {
            // A guest has only its own word for its pid, which means another process if it is of
            // another namespace.
            let is_apart =
                self.living_parent(parent_key, None).is_some_and(|parent| parent.identity.is_apart());
            let outer_pid =
                pid.filter(|pid| !is_apart && !self.images.contains_key(pid)).unwrap_or_else(|| {
                    self.stand_in_pids += 1;
                    Pid::stand_in(self.stand_in_pids - 1)
                });
            let kind = Kind::Recorded(Hello { key, parent_key, inner_pid: pid, area: Some(area) });
            let arrival =
                Arrival { pid: outer_pid, parent_pid: None, at_ns, command: Vec::new(), pidfd: None, kind };
            self.begin(arrival, context);
        }
    }

    /// Reads all that is left of an image. Returns its id, and the counters that outlive it.
    fn end_image(&mut self, pid: Pid, cause: Cause, context: &mut Context) -> Option<(ProcessId, Baseline)> {
        let ended = self.images.remove(&pid)?.end(cause, context);
        self.reaped.extend(ended.reaped);
        self.memory.end(ended.identity.id, ended.record.end_ns, ended.footprint);
        let is_dead = matches!(cause, Cause::Death | Cause::PidReused { .. });
        let had_children = is_dead && self.parents.remove(&pid);
        self.endings.push(Ending {
            pid,
            life: ended.life,
            record: ended.record,
            is_certain: !is_dead,
            sampled: if is_dead && !had_children { ended.sampled_cpu } else { None },
        });
        let id = ended.identity.id;
        if self.ended.len() == ENDED_KEPT {
            self.ended.pop_front();
        }
        self.ended.push_back(ended.identity);
        Some((id, ended.baseline))
    }

    fn process_ended(&mut self, pid: Pid, context: &mut Context) {
        self.confirm_exec(pid, context);
        self.end_image(pid, Cause::Death, context);
    }

    /// The watched processes that have died since the last call.
    pub(crate) fn take_deaths(&self) -> Vec<(Pid, ProcessId)> {
        self.deaths.take()
    }

    /// The other processes that have died. Each must be asked after.
    pub(crate) fn poll_deaths(&self) -> Vec<(Pid, ProcessId)> {
        self.those(|image| !image.life.is_watched() && image.has_exited())
    }

    fn those(&self, is_chosen: impl Fn(&Image) -> bool) -> Vec<(Pid, ProcessId)> {
        let chosen = self.images.values().filter(|image| is_chosen(image));
        let mut chosen: Vec<_> = chosen.map(|image| (image.identity.pid, image.identity.id)).collect();
        chosen.sort_unstable_by_key(|&(_, id)| id);
        chosen
    }

    /// Ends those that were found dead, unless a message has since said that they ended by `exec`.
    pub(crate) fn bury(&mut self, dead: &[(Pid, ProcessId)], context: &mut Context) {
        for &(pid, id) in dead {
            if self.images.get(&pid).is_some_and(|image| image.identity.id == id) {
                self.process_ended(pid, context);
            }
        }
    }

    /// Gives up the descriptors of all that have died, without ending any.
    pub(crate) fn release_dead(&mut self) {
        self.images.values_mut().for_each(|image| image.life.release_if_over());
        self.endings.iter_mut().for_each(Ending::ask_kernel);
    }

    /// Those whose descriptors [`Self::release_dead`] has given up.
    pub(crate) fn released(&self) -> Vec<(Pid, ProcessId)> {
        self.those(|image| matches!(image.life, Life::Over(_)))
    }

    /// Takes the last look at a zombie, and then has it reaped.
    pub(crate) fn child_ended(
        &mut self,
        pid: Pid,
        reap: impl FnOnce() -> Exit,
        context: &mut Context,
    ) -> Exit {
        if self.first.as_ref().is_some_and(|first| first.pid == pid) && !self.execs.contains_key(&pid) {
            self.begin_first_unseen(context);
        }
        self.admit_guests(context);
        self.process_ended(pid, context);
        let exit = reap();
        let is_its = |ending: &&mut Ending| ending.pid == pid && ending.record.exit != Exit::Exec;
        if let Some(ending) = self.endings.iter_mut().rfind(is_its) {
            ending.confirm(exit);
        }
        exit
    }

    /// Takes in the processes that send no message as they start.
    pub(crate) fn look_for_silent_arrivals(&mut self, context: &mut Context) {
        self.admit_guests(context);
        self.confirm_execs(
            |exec| clock::age_ns(exec.at_ns) > EXEC_TIME_NS && !procfs::has_recorder(exec.pid),
            context,
        );
    }

    /// Scans one process for lost blocks, or all. `is_last` says that no later scan is to be expected.
    pub(crate) fn scan(&mut self, only: Option<Pid>, is_last: bool, context: &mut Context) {
        let chosen = self.images.iter_mut().filter(|(pid, _)| only.is_none_or(|only| only == **pid));
        chosen.for_each(|(_, image)| image.scan(is_last, context));
    }

    /// Closes the epoch of every process that has done something, and returns those.
    pub(crate) fn close_epochs(&mut self) -> Vec<Pid> {
        self.images.iter_mut().filter_map(|(&pid, image)| image.close_epoch().then_some(pid)).collect()
    }

    pub(crate) fn has_settled(&mut self, pid: Pid, context: &mut Context) -> bool {
        self.images.get_mut(&pid).is_none_or(|image| image.has_settled(context))
    }

    /// Sums what every process did in its closed epoch, and closes the interval.
    pub(crate) fn collect(&mut self, context: &mut Context) {
        for (pid, image) in &mut self.images {
            image.collect(!self.execs.contains_key(pid), context);
            self.reaped.extend(image.take_reaped());
        }
        self.close_interval(context);
    }

    fn close_interval(&mut self, context: &mut Context) {
        let images = Images { all: &self.images, may_sample: &|pid| !self.execs.contains_key(&pid) };
        self.memory.close_interval(&images, context);
        let Context { options, sink, .. } = context;
        let reaped = std::mem::take(&mut self.reaped);
        if options.measured.vitals {
            for ending in &self.endings {
                reaped
                    .get(&ending.pid)
                    .and_then(|&reaped| ending.add_last_cpu(reaped, &mut sink.intervals.rows));
            }
        }
        sink.intervals.close(&mut sink.records);
        let into_record = |ending: Ending| {
            let (reaped, is_first) = (reaped.get(&ending.pid).copied(), ending.pid == self.first_pid);
            let record = ending.into_record(reaped);
            if is_first && record.exit != Exit::Exec {
                self.first_exit.get_or_insert(record.exit);
            }
            record
        };
        let ends: Vec<_> = self.endings.drain(..).map(into_record).collect();
        self.limits.end_interval(&ends, sink.intervals.start_ns(), &mut sink.records);
        ends.into_iter().for_each(|end| sink.records.add(Record::ProcessEnd(end)));
    }

    /// At the recording's end: waits for no more news, and ends all that have died.
    pub(crate) fn stop_waiting(&mut self, context: &mut Context) {
        self.admit_guests(context);
        self.confirm_execs(|_| true, context);
        self.begin_first_unseen(context);
        self.bury(&self.those(Image::has_exited), context);
    }

    /// Lets the processes stop counting.
    pub(crate) fn detach(&self) {
        self.hosts.detach();
        self.images.values().for_each(Image::notify);
    }

    /// Ends the images that still run, and closes the last interval. Returns the recording's duration.
    pub(crate) fn finish(&mut self, context: &mut Context) -> u64 {
        for (pid, _) in self.those(|_| true) {
            self.end_image(pid, Cause::RecordingOver, context);
        }
        let last_end_ns = self.endings.iter().map(|ending| ending.record.end_ns).max();
        let duration_ns = last_end_ns.unwrap_or(0).max(context.sink.intervals.start_ns());
        self.close_interval(context);
        self.limits.finish(duration_ns, &mut context.sink.records);
        duration_ns
    }
}
