//! All records but intervals and sizes: what a recording defines, and what it says about those things.

use super::catalog::{Catalog, MAX_INDEX};
use super::extras::{Layouts, Stated};
use super::names::Symbols;
use super::stacks::Stacks;
use super::tables::{Packer, Supply, Unpacker, mend, miss, narrow};
use crate::error::Checked;
use crate::extras::{Extra, Role};
use crate::{
    Endpoint, IoKind, Item, Location, Module, ModuleId, Names, Process, ProcessEnd, ProcessId, Record, Stack,
    Thread, ThreadEnd, ThreadId, ThreadName, Warning, stored,
};

const IO_KINDS: [IoKind; 5] =
    [IoKind::File, IoKind::Network, IoKind::Pipe, IoKind::Other, IoKind::Unattributed];
const MARKS: [Location; 3] = [Location::Generated, Location::Cut, Location::Merged];

/// In an order in which each kind refers only to those before it.
#[derive(Default)]
pub(crate) struct Definitions {
    modules: Vec<Module>,
    locations: Vec<Location>,
    names: Vec<Names>,
    stacks: Vec<Stack>,
    processes: Vec<Process>,
    threads: Vec<Thread>,
    thread_names: Vec<ThreadName>,
    thread_ends: Vec<ThreadEnd>,
    endpoints: Vec<Endpoint>,
    warnings: Vec<Warning>,
    /// Each with the last interval in which its process counts.
    pub(crate) process_ends: Vec<(ProcessEnd, u64)>,
    pub(crate) extras: Stated,
}

/// What the definitions so far let writer and reader both guess about the next.
#[derive(Default)]
pub(crate) struct Dictionary {
    locations: usize,
    symbols: Symbols,
    stacks: Stacks,
}

impl Definitions {
    /// Keeps a record of one of its kinds, and gives any other back.
    pub(crate) fn add(&mut self, record: Record) -> Option<Record> {
        match record {
            Record::Module(module) => self.modules.push(module),
            Record::Location(location) => self.locations.push(location),
            Record::Names(names) => self.names.push(names),
            Record::Stack(stack) => self.stacks.push(stack),
            Record::Process(process) => self.processes.push(process),
            Record::Thread(thread) => self.threads.push(thread),
            Record::ThreadName(name) => self.thread_names.push(name),
            Record::ThreadEnd(end) => self.thread_ends.push(end),
            Record::Endpoint(endpoint) => self.endpoints.push(endpoint),
            Record::Warning(warning) => self.warnings.push(warning),
            other => return Some(other),
        }
        None
    }

    pub(crate) fn len(&self) -> usize {
        let code = self.modules.len() + self.locations.len() + self.names.len() + self.stacks.len();
        let threads = self.threads.len() + self.thread_names.len() + self.thread_ends.len();
        code + threads
            + self.processes.len()
            + self.process_ends.len()
            + self.endpoints.len()
            + self.warnings.len()
            + self.extras.len()
    }

    /// Hands each item to `visit` once the catalog has admitted it, and the ends of processes back.
    pub(crate) fn admit(
        self,
        catalog: &mut Catalog,
        mut visit: impl FnMut(Item),
    ) -> Checked<Vec<(ProcessEnd, u64)>> {
        // What is said of a module comes before its locations, whose meaning it may change.
        let needs_only_modules =
            |extra: &Extra| extra.columns().all(|(role, _)| role == Role::Module || !role.is_id());
        let (early, late): (Vec<_>, Vec<_>) = self.extras.rows.into_iter().partition(needs_only_modules);
        let records = (self.locations.into_iter().map(Record::Location))
            .chain(self.names.into_iter().map(Record::Names))
            .chain(self.stacks.into_iter().map(Record::Stack))
            .chain(self.processes.into_iter().map(Record::Process))
            .chain(self.threads.into_iter().map(Record::Thread))
            .chain(self.thread_names.into_iter().map(Record::ThreadName))
            .chain(self.thread_ends.into_iter().map(Record::ThreadEnd))
            .chain(self.endpoints.into_iter().map(Record::Endpoint))
            .chain(self.warnings.into_iter().map(Record::Warning));
        let items = (self.modules.into_iter().map(Record::Module).map(Item::Record))
            .chain(early.into_iter().map(Item::Extra))
            .chain(records.map(Item::Record))
            .chain(late.into_iter().map(Item::Extra));
        for item in items {
            match &item {
                Item::Record(record) => catalog.admit(record)?,
                Item::Extra(extra) => catalog.check_extra(extra)?,
                Item::Unknown => {}
            }
            visit(item);
        }
        if self.extras.has_unknown {
            visit(Item::Unknown);
        }
        self.process_ends.iter().try_for_each(|(end, _)| catalog.admit(&Record::ProcessEnd(end.clone())))?;
        Ok(self.process_ends)
    }

    pub(super) fn put(&self, out: &mut Packer, dictionary: &mut Dictionary, layouts: &Layouts) {
        let mut texts: Vec<&[u8]> = Vec::new();
        texts.extend(self.modules.iter().flat_map(|module| [module.path.as_bytes(), &module.build_id]));
        for process in &self.processes {
            let labels = process.labels.iter().flat_map(|(key, value)| [key, value]);
            texts.extend(
                [&process.host].into_iter().chain(&process.command).chain(labels).map(String::as_bytes),
            );
        }
        texts.extend(self.threads.iter().map(|thread| thread.name.as_bytes()));
        texts.extend(self.thread_names.iter().map(|renamed| renamed.name.as_bytes()));
        texts.extend(self.endpoints.iter().map(|endpoint| endpoint.name.as_bytes()));
        texts.extend(
            self.warnings.iter().flat_map(|warning| [warning.kind.as_bytes(), warning.message.as_bytes()]),
        );
        out.blobs(&texts);

        out.number(self.modules.len() as u64);
        put_changes(out, &self.locations, [false, true], |location| match *location {
            Location::Code { module, address } => [MARKS.len() as u64 + u64::from(module.0), address],
            mark => [MARKS.iter().take_while(|other| **other != mark).count() as u64, 0],
        });
        dictionary.symbols.put(out, &self.names);
        dictionary.stacks.put(out, &self.stacks);
        put_changes(out, &self.processes, [true, true, true, false, false, false], |process| {
            let parent = process.parent.map_or(0, |parent| u64::from(parent.0) + 1);
            let (words, labels) = (process.command.len() as u64, process.labels.len() as u64);
            [process.pid.into(), parent, process.start_ns, process.heap_seen.into(), words, labels]
        });
        put_changes(out, &self.threads, [true; 3], |thread| {
            [thread.process.0.into(), thread.tid.into(), thread.start_ns]
        });
        put_changes(out, &self.thread_names, [true; 2], |renamed| [renamed.thread.0.into(), renamed.at_ns]);
        put_changes(out, &self.thread_ends, [true; 2], |end| [end.thread.0.into(), end.end_ns]);
        put_changes(out, &self.endpoints, [false], |endpoint| [endpoint.kind as u64]);
        out.number(self.warnings.len() as u64);
        put_changes(
            out,
            &self.process_ends,
            [true, true, true, false, false, false, false],
            |(end, index)| {
                let stored::Exit { kind, status } = end.exit.into();
                let rss = end.max_rss_bytes.unwrap_or(0).rotate_right(12);
                [
                    end.process.0.into(),
                    end.end_ns,
                    *index,
                    kind,
                    status.cast_unsigned().into(),
                    end.max_rss_bytes.is_some().into(),
                    rss,
                ]
            },
        );
        self.extras.put(out, layouts);
    }

    pub(super) fn get(
        input: &mut Unpacker,
        dictionary: &mut Dictionary,
        layouts: &mut Layouts,
    ) -> Checked<Self> {
        let texts = &mut Supply::from(input.blobs()?);
        let module = |_| Ok(Module { path: texts.text()?, build_id: texts.next()?.into() });
        let modules = (0..input.number()?).map(module).collect::<Checked<_>>()?;
        let locations = get_changes(input, [false, true], |[code, address]| {
            match code.checked_sub(MARKS.len() as u64) {
                Some(module) => Ok(Location::Code { module: ModuleId(narrow(module)?), address }),
                None => Ok(MARKS[code as usize]),
            }
        })?;
        dictionary.locations += locations.len();
        let names = dictionary.symbols.get(input)?;
        let stacks = dictionary.stacks.get(input, dictionary.locations)?;
        let changing = [true, true, true, false, false, false];
        let processes = get_changes(input, changing, |[pid, parent, start_ns, heap_seen, words, labels]| {
            Ok(Process {
                pid: narrow(pid)?,
                parent: parent.checked_sub(1).map(narrow).transpose()?.map(ProcessId),
                host: texts.text()?,
                command: (0..words).map(|_| texts.text()).collect::<Checked<_>>()?,
                labels: (0..labels).map(|_| Ok((texts.text()?, texts.text()?))).collect::<Checked<_>>()?,
                start_ns,
                heap_seen: heap_seen != 0,
            })
        })?;
        let threads = get_changes(input, [true; 3], |[process, tid, start_ns]| {
            Ok(Thread {
                process: ProcessId(narrow(process)?),
                tid: narrow(tid)?,
                name: texts.text()?,
                start_ns,
            })
        })?;
        let thread_names = get_changes(input, [true; 2], |[thread, at_ns]| {
            Ok(ThreadName { thread: ThreadId(narrow(thread)?), at_ns, name: texts.text()? })
        })?;
        let thread_ends = get_changes(input, [true; 2], |[thread, end_ns]| {
            Ok(ThreadEnd { thread: ThreadId(narrow(thread)?), end_ns })
        })?;
        let endpoints = get_changes(input, [false], |[kind]| {
            Ok(Endpoint {
                kind: IO_KINDS.get(kind as usize).copied().unwrap_or(IoKind::Other),
                name: texts.text()?,
            })
        })?;
        let warning = |_| Ok(Warning { kind: texts.text()?, message: texts.text()? });
        let warnings = (0..input.number()?).map(warning).collect::<Checked<_>>()?;
        let changing = [true, true, true, false, false, false, false];
        let process_ends =
            get_changes(input, changing, |[process, end_ns, index, kind, status, has_rss, rss]| {
                let (process, max_rss_bytes) =
                    (ProcessId(narrow(process)?), (has_rss != 0).then_some(rss.rotate_left(12)));
                let exit = stored::Exit { kind, status: narrow::<u32>(status)?.cast_signed() }.into();
                Ok((ProcessEnd { process, end_ns, exit, max_rss_bytes }, index.min(MAX_INDEX)))
            })?;
        Ok(Self {
            modules,
            locations,
            names,
            stacks,
            processes,
            threads,
            thread_names,
            thread_ends,
            endpoints,
            warnings,
            process_ends,
            extras: Stated::get(input, layouts)?,
        })
    }
}

/// A table whose `changing` columns hold the difference from the row before.
fn put_changes<T, const N: usize>(
    out: &mut Packer,
    items: &[T],
    changing: [bool; N],
    numbers: impl Fn(&T) -> [u64; N],
) {
    let mut last = [0; N];
    let rows = items.iter().map(numbers).map(|row| {
        let before = std::mem::replace(&mut last, row);
        std::array::from_fn::<_, N, _>(|at| if changing[at] { miss(row[at], before[at]) } else { row[at] })
    });
    out.table(&rows.collect::<Vec<_>>());
}

fn get_changes<T, const N: usize>(
    input: &mut Unpacker,
    changing: [bool; N],
    mut item: impl FnMut([u64; N]) -> Checked<T>,
) -> Checked<Vec<T>> {
    let mut last = [0; N];
    let items = input.table::<N>()?.into_iter().map(|row| {
        last = std::array::from_fn(|at| if changing[at] { mend(row[at], last[at]) } else { row[at] });
        item(last)
    });
    items.collect()
}
