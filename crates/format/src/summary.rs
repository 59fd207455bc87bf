//! The few figures that describe a whole run, which its trailer keeps.

use std::collections::BTreeSet;
use std::path::Path;

use crate::chunk;
use crate::extras::Extras;
use crate::index::{Detail, Digest, Levels, balance};
use crate::source::Source;
use crate::stored::Totals;
use crate::trailer::Trailer;
use crate::{End, Error, Exit, Header, Item, Labels, Reader, Record, Result};

/// More process labels than this are left out of a summary.
const MAX_LABEL_BYTES: usize = 64 << 10;
/// The same for programs whose heap was not seen, and for the characters of each name.
const MAX_UNSEEN: usize = 255;

/// The totals of a run, as `report` gives them. `None` is what was not measured.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub header: Header,
    /// False if the recording was cut short or is damaged; the figures then cover its sound part.
    pub complete: bool,
    pub gaps: Gaps,
    pub duration_ns: u64,
    pub exit: Exit,
    /// The labels of the processes. Where they disagree on a key, the first one's value stands.
    pub process_labels: Labels,
    pub cpu_ns: Option<u64>,
    pub peak_bytes: Option<u64>,
    /// Of the whole process tree.
    pub max_rss_bytes: Option<u64>,
    pub allocations: Option<u64>,
    pub frees: Option<u64>,
    pub allocated_bytes: Option<u64>,
    pub leaked_bytes: Option<u64>,
    pub temporary: Option<u64>,
    /// I/O of every kind.
    pub read: Option<u64>,
    pub written: Option<u64>,
}

impl Summary {
    /// Whether the totals cover the whole run: the file is complete, and so was all that was merged into it.
    pub fn is_whole(&self) -> bool {
        self.complete && !self.gaps.part_is_missing
    }
}

/// What the totals leave out, even of a complete file.
#[derive(Clone, Debug, Default, PartialEq, bincode::Encode, bincode::Decode)]
pub struct Gaps {
    /// A warning says so.
    pub part_is_missing: bool,
    /// The file names of the programs whose heap was not seen.
    pub unseen_programs: BTreeSet<String>,
}

impl Gaps {
    pub(crate) fn note(&mut self, record: &Record) {
        match record {
            Record::Warning(warning) => self.part_is_missing |= warning.is_about_missing_part(),
            Record::Process(process) if !process.heap_seen && self.unseen_programs.len() < MAX_UNSEEN => {
                let name = process.command.first().and_then(|path| path.rsplit('/').next()).unwrap_or("");
                self.unseen_programs.insert(name.chars().take(MAX_UNSEEN).collect());
            }
            _ => {}
        }
    }
}

/// Checks every checksum, but decodes only the two ends of a file that is finished and sound.
pub fn read_summary(path: &Path) -> Result<Summary> {
    read_summary_with_extras(path).map(|(summary, _)| summary)
}

/// The extras are those of [`Place::Summary`](crate::extras::Place).
pub fn read_summary_with_extras(path: &Path) -> Result<(Summary, Extras)> {
    let source = Source::open(path)?;
    let (header, seal, _) = chunk::read_header(&mut source.at(0))?;
    if let Some((trailer, _)) = Trailer::find(&source, seal)
        && source.is_intact(&mut |_| {})?
    {
        return Ok((trailer.totals.summary(header, true, trailer.gaps), trailer.extras));
    }
    let mut reader = Reader::new(source.at(0))?;
    let (mut totals, mut gaps, mut levels) = (Totals::default(), Gaps::default(), Levels::default());
    let mut extras = Extras::default();
    loop {
        let contents = match reader.next_chunk(Detail::Threads) {
            Ok(Some(contents)) => contents,
            Ok(None) | Err(Error::Damaged { .. } | Error::Cut { .. }) => {
                return Ok((totals.summary(header, false, gaps), extras));
            }
            Err(error) => return Err(error),
        };
        for item in contents.definitions {
            match item {
                Item::Record(record) => {
                    totals.note(&record);
                    gaps.note(&record);
                }
                Item::Extra(extra) if extra.is_of_summary() => extras.add(extra),
                _ => {}
            }
        }
        for (end, index) in contents.process_ends {
            levels.note_end(&end, index);
            totals.note(&Record::ProcessEnd(end));
        }
        for interval in &contents.intervals {
            totals.count(&levels.digest(interval, reader.catalog(), false), header.interval_ns);
        }
    }
}

impl Totals {
    pub(crate) fn note(&mut self, record: &Record) {
        match record {
            Record::Process(process) => {
                self.heap_seen |= process.heap_seen;
                for (key, value) in &process.labels {
                    let kept = || {
                        self.process_labels.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>()
                    };
                    if !self.process_labels.contains_key(key)
                        && kept() + key.len() + value.len() <= MAX_LABEL_BYTES
                    {
                        self.process_labels.insert(key.clone(), value.clone());
                    }
                }
            }
            Record::ProcessEnd(end) => self.max_rss_bytes = self.max_rss_bytes.max(end.max_rss_bytes),
            _ => {}
        }
    }

    pub(crate) fn count(&mut self, digest: &Digest, interval_ns: u64) {
        let add = |sum: &mut u64, more: u64| *sum = sum.wrapping_add(more);
        self.duration_ns = (digest.sums.index + 1).saturating_mul(interval_ns);
        for row in &digest.sums.heap {
            add(&mut self.allocations, row.allocations);
            add(&mut self.frees, row.frees);
            add(&mut self.allocated_bytes, row.allocated_bytes);
            add(&mut self.freed_bytes, row.freed_bytes);
            add(&mut self.temporary, row.temporary);
        }
        for row in &digest.sums.io {
            add(&mut self.read, row.read);
            add(&mut self.written, row.written);
        }
        digest.sums.processes.iter().for_each(|row| add(&mut self.cpu_ns, row.cpu_ns));
        for highs in digest.processes.iter().map(|process| &process.ends).chain([&digest.total]) {
            self.peak_bytes = self.peak_bytes.max(highs.live.bytes);
            self.max_rss_bytes = self.max_rss_bytes.max(highs.rss_bytes);
        }
        self.peak_bytes =
            digest.processes.iter().map(|process| process.live.bytes).fold(self.peak_bytes, u64::max);
    }

    pub(crate) fn end(&mut self, end: &End) {
        self.duration_ns = end.duration_ns;
        self.exit = end.exit.into();
    }

    fn summary(self, header: Header, complete: bool, gaps: Gaps) -> Summary {
        let (heap, measured) = (|value| self.heap_seen.then_some(value), header.measured);
        Summary {
            header,
            complete,
            gaps,
            duration_ns: self.duration_ns,
            exit: self.exit.into(),
            cpu_ns: measured.vitals.then_some(self.cpu_ns),
            peak_bytes: heap(self.peak_bytes),
            max_rss_bytes: self.max_rss_bytes,
            allocations: heap(self.allocations),
            frees: heap(self.frees),
            allocated_bytes: heap(self.allocated_bytes),
            leaked_bytes: heap(balance(self.allocated_bytes.wrapping_sub(self.freed_bytes))),
            temporary: heap(self.temporary),
            read: measured.io.then_some(self.read),
            written: measured.io.then_some(self.written),
            process_labels: self.process_labels,
        }
    }
}
