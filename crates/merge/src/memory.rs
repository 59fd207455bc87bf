//! Works out the highest memory of the merged job, which is not that of any one input.

use std::io::{self, Write};
use std::ops::Range;

use heaplapse_format::extras::{Extra, HighWater, Kind, Parts, ProcessMemory};
use heaplapse_format::{ProcessId, Writer};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(crate) struct JobMemory {
    high_water: HighWater,
    /// By id.
    lives: Vec<Range<u64>>,
    /// Those of the merged interval.
    rows: FxHashMap<ProcessId, ProcessMemory>,
}

impl JobMemory {
    pub(crate) fn begin(&mut self, start_ns: u64) {
        self.lives.push(start_ns..u64::MAX);
    }

    pub(crate) fn end(&mut self, process: ProcessId, end_ns: u64) {
        self.lives[process.index()].end = end_ns;
    }

    /// Hears of each extra of the merged interval.
    pub(crate) fn note(&mut self, extra: &Extra) {
        if let Some(mut row) = ProcessMemory::of(extra) {
            row.high = self.rows.get(&row.process).map_or(row.high, |earlier| earlier.high.max(row.high));
            self.rows.insert(row.process, row);
        }
    }

    /// For a process whose input was cut short. Its last level would else hold for ever.
    pub(crate) fn cut_off(&mut self, process: ProcessId, writer: &mut Writer<impl Write>) -> io::Result<()> {
        let last = Extra::from(ProcessMemory::at(process, Parts::default(), None));
        self.note(&last);
        writer.add_extra(last)
    }

    pub(crate) fn close_interval(&mut self, writer: &mut Writer<impl Write>) -> io::Result<()> {
        let rows: Vec<_> = self.rows.drain().map(|(_, row)| row).collect();
        let high = self.high_water.advance(&rows, &|process| self.lives[process.index()].clone());
        high.map_or(Ok(()), |high| writer.add_extra(high))
    }
}
