//! Turns the records of the old file, in their order, into those of the new one.

mod ids;
mod levels;
mod memory;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use heaplapse_format::extras::{
    Cut, Extra, Held, Kind, Mark, MergedThreads, Place, ProcessMemory, Role, Scanned, Stretch, Time,
};
use heaplapse_format::fold::{self, Fold};
use heaplapse_format::{
    Interval, Item, Process, ProcessEnd, ProcessId, Record, SiteSizeRow, Thread, ThreadEnd, ThreadId,
    ThreadName, Warning, WarningKind,
};
use heaplapse_text::units;
use rustc_hash::FxHashMap;

use self::ids::New;
pub(crate) use self::ids::NewIds;
use self::levels::{Levels, Standing, without};
use self::memory::Fullest;
use crate::census::File;
use crate::plan::{Owner, Plan};
use crate::renumber::{Numbering, compact};

pub(crate) struct Draft {
    file: File,
    plan: Plan,
    ids: NewIds,
    group_ids: FxHashMap<usize, ProcessId>,
    /// The extras of the interval that comes next, with the old ids.
    next_extras: Vec<Extra>,
    open: Option<OpenStretch>,
    stretches: Vec<Range<u64>>,
    fold: Fold,
    fullest: Fullest,
    resident: Levels<ProcessId>,
    levels: Levels<(Extra, usize)>,
    standing: Standing,
    /// Of old time. They have no time of their own.
    site_sizes: fold::Table<SiteSizeRow>,
    summary: fold::Extras,
    /// Of the facts about merged things that differ only in time, the last. With their places among all.
    last_facts: FxHashMap<Extra, (usize, Extra)>,
    /// A thread keeps one new name for each stretch.
    last_names: BTreeMap<ThreadId, ThreadName>,
}

/// What a stretch has beside the rows in the fold.
struct OpenStretch {
    intervals: Range<u64>,
    extras: fold::Extras,
    /// They follow its rows.
    ends: Vec<ProcessEnd>,
}

impl Draft {
    pub(crate) fn new(file: File, plan: Plan) -> Self {
        Self {
            file,
            plan,
            ids: NewIds::default(),
            group_ids: FxHashMap::default(),
            next_extras: Vec::new(),
            open: None,
            stretches: Vec::new(),
            fold: Fold::default(),
            fullest: Fullest::default(),
            resident: Levels::default(),
            levels: Levels::default(),
            standing: Standing::default(),
            site_sizes: fold::Table::default(),
            summary: fold::Extras::default(),
            last_facts: FxHashMap::default(),
            last_names: BTreeMap::new(),
        }
    }

    /// The reader has checked the item's ids.
    pub(crate) fn add(&mut self, item: Item) -> io::Result<()> {
        match item {
            Item::Record(record) => self.add_record(record),
            Item::Extra(extra) => self.add_extra(extra),
            _ => Err(io::Error::other("the file has something that was not written to it")),
        }
    }

    fn add_record(&mut self, record: Record) -> io::Result<()> {
        match record {
            Record::Process(process) => self.add_process(process),
            Record::ProcessEnd(end) => self.end_process(end),
            Record::Thread(thread) => self.add_thread(thread),
            Record::ThreadName(name) => self.rename_thread(name),
            Record::ThreadEnd(end) => match self.ids.kept_thread(end.thread) {
                Some(thread) => self.file.add(Record::ThreadEnd(ThreadEnd { thread, ..end })),
                None => Ok(()),
            },
            Record::Endpoint(endpoint) => {
                self.ids.add_endpoint(endpoint, &self.plan);
                Ok(())
            }
            Record::Interval(interval) => self.add_interval(interval),
            Record::SiteSizes(mut rows) => {
                self.ids.site_sizes(&mut rows);
                if self.open.is_none() {
                    return self.file.add(Record::SiteSizes(rows));
                }
                self.site_sizes.extend(rows);
                Ok(())
            }
            Record::Warning(warning) if warning.is(WarningKind::Coarse) => Ok(()),
            other => self.file.add(other),
        }
    }

    fn add_process(&mut self, process: Process) -> io::Result<()> {
        let parent = process.parent.and_then(|parent| self.ids.process(parent));
        let next = ProcessId(self.file.census.processes.len() as u32);
        let Owner::Group(group) = self.plan.owner(ProcessId(self.ids.processes.len() as u32)) else {
            self.ids.processes.push(New { id: next, is_merged: false });
            return self.file.add(Record::Process(Process { parent, ..process }));
        };
        let id = *self.group_ids.entry(group).or_insert(next);
        self.ids.processes.push(New { id, is_merged: true });
        if id == next {
            let merged = self.plan.groups[group].process.clone();
            self.file.add(Record::Process(Process { parent, host: process.host, ..merged }))?;
        }
        Ok(())
    }

    fn end_process(&mut self, mut end: ProcessEnd) -> io::Result<()> {
        let process = self.ids.processes[end.process.index()].id;
        if let Owner::Group(group) = self.plan.owner(end.process) {
            let group = &mut self.plan.groups[group];
            group.members -= 1;
            if group.members > 0 {
                return Ok(());
            }
            end = group.end.clone();
        }
        end.process = process;
        match &mut self.open {
            Some(open) => open.ends.push(end),
            None => self.file.add(Record::ProcessEnd(end))?,
        }
        Ok(())
    }

    fn add_thread(&mut self, thread: Thread) -> io::Result<()> {
        let process = self.ids.processes[thread.process.index()].id;
        let next = ThreadId(self.file.census.threads.len() as u32);
        if !self.plan.merged_threads.contains(&ThreadId(self.ids.threads.len() as u32)) {
            self.ids.threads.push(New { id: next, is_merged: false });
            return self.file.add(Record::Thread(Thread { process, ..thread }));
        }
        let id = *self.ids.merged_threads.entry(process).or_insert(next);
        self.ids.threads.push(New { id, is_merged: true });
        if let Some(merged) = self.plan.threads.remove(&self.plan.owner(thread.process)) {
            let name = "(ended threads)".into();
            self.file.add(Record::Thread(Thread { process, tid: 0, name, start_ns: merged.start_ns }))?;
            self.file.add(Record::ThreadEnd(ThreadEnd { thread: id, end_ns: merged.end_ns }))?;
            self.file.add_extra(MergedThreads::new(id, merged.count))?;
        }
        Ok(())
    }

    fn rename_thread(&mut self, name: ThreadName) -> io::Result<()> {
        let Some(thread) = self.ids.kept_thread(name.thread) else { return Ok(()) };
        let stretch_of = |ns| self.plan.grid.stretch_of(self.file.census.boundaries.at_or_before(ns));
        let stretch = stretch_of(name.at_ns);
        match self.last_names.insert(thread, ThreadName { thread, ..name }) {
            Some(last) if stretch.is_none() || stretch_of(last.at_ns) != stretch => {
                self.file.add(Record::ThreadName(last))
            }
            _ => Ok(()),
        }
    }

    fn add_extra(&mut self, extra: Extra) -> io::Result<()> {
        match extra.layout().place {
            Place::Intervals => self.next_extras.push(extra),
            Place::Summary => self.summary.add(extra),
            // These are made anew.
            _ if [Stretch::NUMBER, MergedThreads::NUMBER].contains(&extra.layout().kind) => {}
            _ if extra.layout().kind == Mark::NUMBER && self.plan.surplus.has_next_mark() => {}
            _ if Cut::of(&extra).is_some_and(|cut| self.plan.surplus.has_cut(&cut)) => {}
            _ => {
                let is_replaceable = self.is_about_merged(&extra) && extra.layout().kind != Mark::NUMBER;
                self.ids.is_old = false;
                let Some(fact) = self.ids.extra(extra) else { return Ok(()) };
                self.file.define(&mut self.ids.endpoints)?;
                if !is_replaceable {
                    return self.file.add_extra(fact);
                }
                let place = self.last_facts.len();
                self.last_facts.insert(without(&fact, |role| role == Role::Time), (place, fact));
            }
        }
        Ok(())
    }

    /// For a row with the old ids.
    fn is_about_merged(&self, extra: &Extra) -> bool {
        extra.columns().any(|(role, value)| match (role, value.number()) {
            (Role::Process, Some(id)) => self.ids.processes[id as usize].is_merged,
            (Role::Thread, Some(id)) => self.ids.threads[id as usize].is_merged,
            _ => false,
        })
    }

    /// With the draft's ids.
    fn take_next_extras(&mut self) -> Vec<Extra> {
        let extras = std::mem::take(&mut self.next_extras);
        let renumbered = |old: Extra| {
            if !old.layout().roles.contains(&Role::Last) || !self.is_about_merged(&old) {
                return self.ids.extra(old);
            }
            let new = self.ids.extra(old.clone())?;
            match old.layout().kind {
                // Its ways are numbered within one process.
                Held::NUMBER => None,
                // Its level is a time.
                Scanned::NUMBER => Some(new),
                _ => Some(self.levels.add_up(&old, &new)),
            }
        };
        extras.into_iter().filter_map(renumbered).collect()
    }

    fn add_interval(&mut self, mut interval: Interval) -> io::Result<()> {
        let stretch = self.plan.grid.stretch_of(interval.index);
        if self.open.as_ref().is_some_and(|open| Some(&open.intervals) != stretch.as_ref()) {
            self.close_stretch()?;
        }
        self.ids.is_old = stretch.is_some();
        if self.ids.is_old {
            self.fullest.add(&self.next_extras, &self.plan, &self.ids);
        }
        let extras = self.take_next_extras();
        self.merge_processes(&mut interval);
        self.ids.interval(&mut interval);
        self.file.define(&mut self.ids.endpoints)?;
        let Some(intervals) = stretch else {
            if !self.ids.merged_threads.is_empty() {
                compact(&mut interval);
            }
            extras.into_iter().try_for_each(|extra| self.file.add_extra(extra))?;
            return self.file.add(Record::Interval(interval));
        };
        let open = self.open.get_or_insert_with(|| OpenStretch {
            intervals,
            extras: fold::Extras::default(),
            ends: Vec::new(),
        });
        extras.into_iter().for_each(|extra| open.extras.add(extra));
        self.fold.add(interval, &self.file.census.owners);
        Ok(())
    }

    /// For rows with the old ids. The members of a group had their peaks at different times, so it has none between
    /// the ends of intervals.
    fn merge_processes(&mut self, interval: &mut Interval) {
        if self.plan.groups.is_empty() {
            return;
        }
        for row in &mut interval.processes {
            if let New { id, is_merged: true } = self.ids.processes[row.process.index()] {
                row.max_live_bytes = 0;
                row.max_mapped_bytes = 0;
                row.rss_bytes = row.rss_bytes.map(|bytes| self.resident.set(row.process, id, bytes));
            }
        }
        let census = &self.file.census;
        for row in interval.heap.iter_mut().chain(&mut interval.mapped) {
            let owner = census.owners[self.ids.threads[row.thread.index()].id.index()];
            if census.processes[owner.index()].merged.is_some() {
                row.peak_offset = 0;
            }
        }
    }

    fn close_stretch(&mut self) -> io::Result<()> {
        let Some(OpenStretch { intervals, mut extras, ends }) = self.open.take() else { return Ok(()) };
        let mut interval = Interval { index: intervals.end - 1, ..Interval::default() };
        self.fold.drain_into(&mut interval);
        let is_folded = intervals.end - intervals.start > 1;
        for extra in extras.take().into_iter().filter(|extra| self.standing.is_needed(extra)) {
            let is_of_group = || {
                let process =
                    ProcessMemory::of(&extra).map(|row| &self.file.census.processes[row.process.index()]);
                process.is_some_and(|process| process.merged.is_some())
            };
            let extra = if is_folded || is_of_group() { self.fullest.correct(extra) } else { extra };
            self.file.add_extra(extra)?;
        }
        self.fullest.begin_stretch();
        self.file.add(Record::Interval(interval))?;
        if is_folded {
            self.stretches.push(intervals);
        }
        ends.into_iter().try_for_each(|end| self.file.add(Record::ProcessEnd(end)))
    }

    /// For when the old file has been read to its end. All is written then.
    pub(crate) fn finish(mut self) -> io::Result<(File, NewIds)> {
        self.close_stretch()?;
        self.describe_stretches()?;
        let Self { mut file, ids, mut site_sizes, mut summary, last_facts, last_names, .. } = self;
        let mut facts: Vec<_> = last_facts.into_values().collect();
        facts.sort_by_key(|(place, _)| *place);
        let mut extras = facts.into_iter().map(|(_, fact)| fact).chain(summary.take());
        extras.try_for_each(|extra| file.add_extra(extra))?;
        last_names.into_values().try_for_each(|name| file.add(Record::ThreadName(name)))?;
        file.add(Record::SiteSizes(site_sizes.take()))?;
        file.writer.flush()?;
        Ok((file, ids))
    }

    fn describe_stretches(&mut self) -> io::Result<()> {
        let time_ns = |boundary| self.file.census.boundaries.time_ns(boundary);
        let times: Vec<_> =
            self.stretches.iter().map(|stretch| time_ns(stretch.start)..time_ns(stretch.end)).collect();
        let Some(last) = times.last() else { return Ok(()) };
        let mut message = format!(
            "the first {} are coarse (--keep): their figures are known only for stretches of up to {}",
            units::time(last.end),
            units::time(times.iter().map(|stretch| stretch.end - stretch.start).fold(0, u64::max)),
        );
        if !self.ids.merged_threads.is_empty() {
            message += ", and most threads and processes that ended then are merged";
        }
        self.file.add(Record::Warning(Warning::new(WarningKind::Coarse, message)))?;
        times
            .into_iter()
            .try_for_each(|Range { start, end }| self.file.add_extra(Stretch::new(Time(start), Time(end))))
    }
}
