//! The one way into the file. It keeps a failure to write for the end of the step, so that nothing
//! else has to deal with one.

use std::io::{self, Write};
use std::time::Duration;

use heaplapse_format::extras::Extra;
use heaplapse_format::{End, Header, Process, ProcessId, Record, Thread, ThreadId, Warning, WarningKind};
use heaplapse_keep::Keeper;
use rustc_hash::FxHashSet;

use super::writer::Writer;
use crate::secrets;

const MAX_WARNINGS: usize = 200;

pub(crate) struct Records {
    writer: Writer,
    /// After one, records are dropped.
    failure: Option<io::Error>,
    warnings: FxHashSet<Warning>,
}

impl Records {
    /// Writes the header at once.
    pub(crate) fn start(out: Box<dyn Write>, header: &Header, keep: Option<Duration>) -> io::Result<Self> {
        let writer = Writer::new(out, header, keep)?;
        Ok(Self { writer, failure: None, warnings: FxHashSet::default() })
    }

    fn write<T: Default>(&mut self, write: impl FnOnce(&mut Writer) -> io::Result<T>) -> T {
        if self.failure.is_some() {
            return T::default();
        }
        write(&mut self.writer).map_err(|error| self.failure = Some(error)).unwrap_or_default()
    }

    pub(crate) fn add(&mut self, record: Record) {
        match record {
            Record::Warning(warning) => self.warn(warning),
            _ => self.write(|writer| writer.add(record)),
        }
    }

    pub(crate) fn add_extra(&mut self, extra: impl Into<Extra>) {
        self.write(|writer| writer.add_extra(extra.into()));
    }

    pub(crate) fn begin_process(&mut self, process: Process) -> ProcessId {
        self.write(|writer| writer.begin_process(process))
    }

    pub(crate) fn begin_thread(&mut self, thread: Thread) -> ThreadId {
        self.write(|writer| writer.begin_thread(thread))
    }

    /// Each is written once.
    pub(crate) fn warn(&mut self, mut warning: Warning) {
        // One may name a server, such as debuginfod's.
        warning.message = secrets::mask_urls(&warning.message);
        if self.warnings.len() >= MAX_WARNINGS && !self.warnings.contains(&warning) {
            warning.message = format!(
                "there were more than {MAX_WARNINGS} warnings; further ones of this kind are left out"
            );
        }
        if self.warnings.insert(warning.clone()) {
            self.write(|writer| writer.add(Record::Warning(warning)));
        }
    }

    pub(crate) fn flush(&mut self) {
        self.write(Writer::flush);
    }

    pub(crate) fn keeper(&self) -> Option<&Keeper> {
        if let Writer::Keeping(keeper) = &self.writer { Some(keeper) } else { None }
    }

    /// For a step such as [`Keeper::thin`], whose failure leaves the file sound.
    pub(crate) fn thin(&mut self, step: impl FnOnce(&mut Keeper) -> io::Result<()>) {
        if let (Writer::Keeping(keeper), None) = (&mut self.writer, &self.failure)
            && let Err(error) = step(keeper)
        {
            let message = format!(
                "--keep could not thin the file, which has lost nothing, but grows until a later try works: {error}"
            );
            self.warn(Warning::new(WarningKind::Limit, message));
        }
    }

    pub(crate) fn bytes_written(&self) -> u64 {
        self.writer.bytes_written()
    }

    /// Whether all that was added has been taken.
    pub(crate) fn check(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |error| Err(io::Error::new(error.kind(), error.to_string())))
    }

    pub(crate) fn finish(self, end: End) -> io::Result<()> {
        self.check()?;
        self.writer.finish(end).map(drop)
    }
}
