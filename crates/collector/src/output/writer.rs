//! The file's writer: a plain one, or with `--keep` one that thins old time.

use std::io::{self, Write};
use std::time::Duration;

use heaplapse_format::extras::Extra;
use heaplapse_format::{End, Header, Process, ProcessId, Record, Thread, ThreadId};
use heaplapse_keep::Keeper;

pub(super) enum Writer {
    Plain { writer: Box<heaplapse_format::Writer<Box<dyn Write>>>, processes: u32, threads: u32 },
    Keeping(Box<Keeper>),
}

impl Writer {
    pub(super) fn new(out: Box<dyn Write>, header: &Header, keep: Option<Duration>) -> io::Result<Self> {
        Ok(match keep {
            Some(keep) => Self::Keeping(Box::new(Keeper::new(out, header, keep)?)),
            None => Self::Plain {
                writer: Box::new(heaplapse_format::Writer::new(out, header)?),
                processes: 0,
                threads: 0,
            },
        })
    }

    pub(super) fn begin_process(&mut self, process: Process) -> io::Result<ProcessId> {
        match self {
            Self::Plain { writer, processes, .. } => {
                *processes += 1;
                writer.add(Record::Process(process)).map(|()| ProcessId(*processes - 1))
            }
            Self::Keeping(keeper) => keeper.begin_process(process),
        }
    }

    pub(super) fn begin_thread(&mut self, thread: Thread) -> io::Result<ThreadId> {
        match self {
            Self::Plain { writer, threads, .. } => {
                *threads += 1;
                writer.add(Record::Thread(thread)).map(|()| ThreadId(*threads - 1))
            }
            Self::Keeping(keeper) => keeper.begin_thread(thread),
        }
    }

    pub(super) fn add(&mut self, record: Record) -> io::Result<()> {
        match self {
            Self::Plain { writer, .. } => writer.add(record),
            Self::Keeping(keeper) => keeper.add(record),
        }
    }

    pub(super) fn add_extra(&mut self, extra: Extra) -> io::Result<()> {
        match self {
            Self::Plain { writer, .. } => writer.add_extra(extra),
            Self::Keeping(keeper) => keeper.add_extra(extra),
        }
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain { writer, .. } => writer.flush(),
            Self::Keeping(keeper) => keeper.flush(),
        }
    }

    pub(super) fn bytes_written(&self) -> u64 {
        match self {
            Self::Plain { writer, .. } => writer.bytes_written(),
            Self::Keeping(keeper) => keeper.bytes_written(),
        }
    }

    pub(super) fn finish(self, end: End) -> io::Result<u64> {
        match self {
            Self::Plain { writer, .. } => writer.finish(end),
            Self::Keeping(keeper) => keeper.finish(end),
        }
    }
}
