//! Appends records to a recording.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use crate::chunk::{self, Appender};
use crate::codec::{Catalog, Definitions, Dictionary, MAX_INDEX, Outline, Pending, sum_rows};
use crate::error::ensure;
use crate::extras::{Extra, Extras, Place, fold};
use crate::index::{Builder, Levels, StoredEntry};
use crate::stored::Totals;
use crate::trailer::Trailer;
use crate::{End, Gaps, Header, Interval, ProcessEnd, Record, SiteSizeRow};

/// A batch is written unasked once it has as many intervals and rows as one of these pairs. They lie
/// above what a timely flush sees, because sizes by site are cheapest beside their own intervals.
const FULL_BATCHES: [(usize, usize); 2] = [(32, 1 << 12), (256, 0)];
/// The same for a batch of any length, and for its sizes by site. It has half as many definitions.
const MOST_ROWS: usize = 1 << 18;
const MOST_ROWS_IF_SMALL: usize = 1 << 14;
/// A command line can be longer than a header may be.
const MAX_COMMAND_BYTES: usize = 1 << 20;

/// Writes a recording from start to end, without seeking.
pub struct Writer<W: Write> {
    out: Appender<W>,
    interval_ns: u64,
    definitions: Definitions,
    process_ends: Vec<ProcessEnd>,
    intervals: Vec<Interval>,
    /// The extras of each of those.
    series: Vec<Vec<Extra>>,
    /// Those of the interval that is yet to come.
    next_series: Vec<Extra>,
    pending_rows: usize,
    most_rows: usize,
    site_sizes: Vec<SiteSizeRow>,
    /// The index after the last interval that was written.
    written_until: u64,
    catalog: Catalog,
    dictionary: Dictionary,
    levels: Levels,
    totals: Totals,
    gaps: Gaps,
    summary: Extras,
    index: Builder,
    has_ended: bool,
}

impl<W: Write> Writer<W> {
    /// Writes the header at once.
    pub fn new(out: W, header: &Header) -> io::Result<Self> {
        ensure(header.interval_ns > 0, "the interval is zero")?;
        Ok(Self {
            out: Appender::start(out, Header { command: abridged(&header.command), ..header.clone() })?,
            interval_ns: header.interval_ns,
            definitions: Definitions::default(),
            process_ends: Vec::new(),
            intervals: Vec::new(),
            series: Vec::new(),
            next_series: Vec::new(),
            pending_rows: 0,
            most_rows: MOST_ROWS,
            site_sizes: Vec::new(),
            written_until: 0,
            catalog: Catalog::default(),
            dictionary: Dictionary::default(),
            levels: Levels::default(),
            totals: Totals::default(),
            gaps: Gaps::default(),
            summary: Extras::default(),
            index: Builder::default(),
            has_ended: false,
        })
    }

    /// For a file that is read beside many others: a reader holds one batch, and these compress less.
    pub fn with_small_batches(self) -> Self {
        Self { most_rows: MOST_ROWS_IF_SMALL, ..self }
    }

    /// Buffers a record, and writes by itself when much is pending.
    ///
    /// It refuses a record that refers to something undefined, or comes after [`Record::End`]. An interval
    /// whose index does not rise is moved to the next one.
    pub fn add(&mut self, record: Record) -> io::Result<()> {
        ensure(!self.has_ended, "a record comes after the end")?;
        self.catalog.admit(&record)?;
        self.totals.note(&record);
        self.gaps.note(&record);
        match self.definitions.add(record) {
            Some(Record::ProcessEnd(end)) => self.process_ends.push(end),
            Some(Record::SiteSizes(rows)) => self.site_sizes.extend(rows),
            Some(Record::Interval(mut interval)) => {
                interval.index = interval
                    .index
                    .max(self.intervals.last().map_or(self.written_until, |last| last.index + 1));
                fold(&mut self.next_series);
                self.pending_rows += interval.row_count() + self.next_series.len();
                self.series.push(std::mem::take(&mut self.next_series));
                self.intervals.push(interval);
                if FULL_BATCHES
                    .into_iter()
                    .chain([(2, self.most_rows)])
                    .any(|(count, rows)| self.intervals.len() >= count && self.pending_rows >= rows)
                {
                    // The newest is kept back, since the ends of the processes in it may be yet to come.
                    return self.write_batch(self.intervals.len() - 1);
                }
            }
            Some(Record::End(end)) => return self.write_end(&end),
            _ => {}
        }
        self.write_if_full()
    }

    /// Like [`Self::add`], for any kind of [extra](crate::extras).
    ///
    /// One of [`Place::Intervals`] belongs to the next [`Record::Interval`], which may be empty otherwise.
    pub fn add_extra(&mut self, extra: impl Into<Extra>) -> io::Result<()> {
        let extra = extra.into();
        ensure(!self.has_ended, "a record comes after the end")?;
        self.catalog.check_extra(&extra)?;
        if self.catalog.layouts.admit(extra.layout())? {
            self.definitions.extras.layouts.push(extra.layout().clone());
        }
        match extra.layout().place {
            Place::Intervals => self.next_series.push(extra),
            Place::Definitions => self.definitions.extras.rows.push(extra),
            Place::Summary => {
                self.summary.add(extra.clone());
                self.definitions.extras.rows.push(extra);
            }
        }
        self.write_if_full()
    }

    /// The extras of [`Place::Summary`] so far.
    pub fn summary(&self) -> &Extras {
        &self.summary
    }

    fn write_if_full(&mut self) -> io::Result<()> {
        if self.definitions.len() >= self.most_rows / 2 || self.site_sizes.len() >= self.most_rows {
            return self.write_batch(0);
        }
        Ok(())
    }

    /// Writes what was added since the last flush, if anything.
    pub fn flush(&mut self) -> io::Result<()> {
        self.settle_ends();
        if self.definitions.len() + self.intervals.len() + self.site_sizes.len() == 0 {
            return Ok(());
        }
        self.write_batch(self.intervals.len())
    }

    pub fn bytes_written(&self) -> u64 {
        self.out.position()
    }

    /// Ends the recording and returns the file's size.
    pub fn finish(mut self, end: End) -> io::Result<u64> {
        self.add(Record::End(end)).map(|()| self.bytes_written())
    }

    fn write_end(&mut self, end: &End) -> io::Result<()> {
        if !self.next_series.is_empty() {
            let index = end.duration_ns.saturating_sub(1) / self.interval_ns;
            self.add(Record::Interval(Interval { index, ..Interval::default() }))?;
        }
        self.has_ended = true;
        self.flush()?;
        self.totals.end(end);
        let roots = std::mem::take(&mut self.index).finish(&self.catalog, &mut self.out)?;
        let (totals, gaps) = (std::mem::take(&mut self.totals), std::mem::take(&mut self.gaps));
        Trailer { totals, roots, gaps, extras: self.summary.clone() }.append(&mut self.out)?;
        self.out.send()
    }

    /// Fixes the last interval of each process that has ended: never one that was written without
    /// knowing of the end, nor one before its last rows.
    fn settle_ends(&mut self) {
        if self.process_ends.is_empty() {
            return;
        }
        let rows = self
            .intervals
            .iter()
            .flat_map(|interval| interval.processes.iter().map(|row| (row.process, interval.index)));
        let last_rows: FxHashMap<_, _> = rows.collect();
        for end in self.process_ends.drain(..) {
            let earliest = last_rows.get(&end.process).copied().unwrap_or(self.written_until);
            let index = (end.end_ns.saturating_sub(1) / self.interval_ns).max(earliest).min(MAX_INDEX);
            self.levels.note_end(&end, index);
            self.definitions.process_ends.push((end, index));
        }
    }

    /// Writes the definitions and the first `count` intervals.
    fn write_batch(&mut self, count: usize) -> io::Result<()> {
        if count > 0 {
            self.settle_ends();
        }
        let intervals: Vec<_> = self.intervals.drain(..count).collect();
        self.pending_rows -= intervals.iter().map(Interval::row_count).sum::<usize>();
        let series: Vec<_> = self.series.drain(..count).collect();
        self.pending_rows -= series.iter().map(Vec::len).sum::<usize>();
        let has_sizes = count > 0 || self.intervals.is_empty() || self.site_sizes.len() >= self.most_rows;
        let mut site_sizes = if has_sizes { std::mem::take(&mut self.site_sizes) } else { Vec::new() };
        sum_rows(&mut site_sizes);
        let definitions = std::mem::take(&mut self.definitions);
        let digests: Vec<_> =
            intervals.iter().map(|interval| self.levels.digest(interval, &self.catalog, false)).collect();
        digests.iter().for_each(|digest| self.totals.count(digest, self.interval_ns));

        let start = intervals.first().map_or(self.written_until, |first| first.index);
        self.written_until = intervals.last().map_or(start, |last| last.index + 1);
        let rows = |of: fn(&Interval) -> usize| intervals.iter().map(of).sum::<usize>() as u64;
        let rows = [
            rows(|interval| interval.heap.len()),
            rows(|interval| interval.mapped.len()),
            site_sizes.len() as u64,
        ];
        let outline = Outline { range: start..self.written_until, rows };
        let pending = Pending {
            outline: &outline,
            definitions: &definitions,
            intervals: &intervals,
            digests: &digests,
            series: &series,
            site_sizes: &site_sizes,
        };
        let offset = self.out.append(chunk::BATCH, &pending.encode(&mut self.dictionary, &self.catalog)?)?;
        self.out.send()?;
        let entry = StoredEntry::of_batch(offset, &outline, definitions.len() > 0);
        self.index.add(entry, (&intervals, digests, &site_sizes), series, &self.catalog, &mut self.out)?;
        self.out.send()
    }
}

fn abridged(command: &[String]) -> Vec<String> {
    let mut room = MAX_COMMAND_BYTES;
    let fits = |word: &&String| room.checked_sub(word.len() + 1).map(|left| room = left).is_some();
    let mut words: Vec<_> = command.iter().take_while(fits).cloned().collect();
    if words.len() < command.len() {
        words.push(format!("[{} more]", command.len() - words.len()));
    }
    words
}

/// A whole file in memory. Without a [`Record::End`], it is one that was cut short.
pub fn to_bytes(header: &Header, records: impl IntoIterator<Item = Record>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, header)?;
    records.into_iter().try_for_each(|record| writer.add(record))?;
    writer.flush()?;
    Ok(bytes)
}
