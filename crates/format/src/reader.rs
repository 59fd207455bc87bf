//! Gives the records of a recording back, in one pass and in little memory.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use crate::chunk::{self, Chunk, Seal};
use crate::codec::{Batch, Catalog, Dictionary};
use crate::error::{Checked, ensure};
use crate::extras::{Cut, Extra, Kind};
use crate::index::Detail;
use crate::trailer::Trailer;
use crate::{End, Header, Interval, ProcessEnd, Record, Result, SiteSizeRow};

/// What [`Reader::next_item`] gives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Item {
    Record(Record),
    /// One that belongs to an interval comes before that interval's record.
    Extra(Extra),
    /// Something from a later release was skipped.
    Unknown,
}

/// An iterator over the sound part of a recording.
///
/// It ends after [`Record::End`], or after one `Err` where the file is damaged or cut inside a chunk.
/// Where it ends with neither, the recording is unfinished. Definitions come before their uses and
/// intervals in order, but records of different kinds may have changed places, the rows of a table come
/// sorted, and sizes by site may have been added up.
pub struct Reader<R: Read> {
    input: R,
    header: Header,
    seal: Seal,
    position: u64,
    next_index: u64,
    catalog: Catalog,
    dictionary: Dictionary,
    ready: VecDeque<Item>,
    done: bool,
}

/// What one chunk holds.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) definitions: Vec<Item>,
    pub(crate) process_ends: Vec<(ProcessEnd, u64)>,
    pub(crate) intervals: Vec<Interval>,
    series: Vec<(u64, Extra)>,
    site_sizes: Vec<SiteSizeRow>,
    end: Option<End>,
}

impl Reader<BufReader<File>> {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(BufReader::new(File::open(path)?))
    }
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R) -> Result<Self> {
        let (header, seal, position) = chunk::read_header(&mut input)?;
        let (catalog, dictionary, ready) = Default::default();
        Ok(Self { input, header, seal, position, next_index: 0, catalog, dictionary, ready, done: false })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// How many bytes of the file have been read and found sound.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Like [`Iterator::next`], with all that is no [`Record`] too.
    pub fn next_item(&mut self) -> Option<Result<Item>> {
        if self.done {
            return None;
        }
        let item = self.read().transpose();
        self.done = matches!(item, None | Some(Err(_) | Ok(Item::Record(Record::End(_)))));
        item
    }

    /// For after [`Record::End`]: it is an error if the input goes on.
    pub fn check_end(&mut self) -> Result<()> {
        let more = self.input.read(&mut [0])?;
        ensure(more == 0, "there is more after its end").map_err(|fault| fault.at(self.position))
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub(crate) fn next_chunk(&mut self, detail: Detail) -> Result<Option<Contents>> {
        let Some(chunk) = Chunk::read(&mut self.input, self.position, self.seal)? else { return Ok(None) };
        let contents = match chunk.kind {
            chunk::BATCH => {
                chunk.decode(|payload| self.batch(Batch::parse(chunk.version, payload)?, detail))?
            }
            chunk::TRAILER => Contents { end: Some(Trailer::decode(&chunk)?.end()), ..Contents::default() },
            chunk::SUMS | chunk::NODE => Contents::default(),
            _ => Contents { definitions: vec![Item::Unknown], ..Contents::default() },
        };
        self.position = chunk.end;
        Ok(Some(contents))
    }

    fn batch(&mut self, batch: Batch, detail: Detail) -> Checked<Contents> {
        let mut definitions = Vec::new();
        let range = &batch.outline.range;
        ensure(
            std::mem::replace(&mut self.next_index, range.end) <= range.start,
            "intervals are out of order",
        )?;
        let process_ends = batch
            .definitions(&mut self.dictionary, &mut self.catalog)?
            .admit(&mut self.catalog, |item| definitions.push(item))?;
        let (intervals, site_sizes) = batch.rows(detail, &self.catalog)?;
        let series = batch.series(None, &self.catalog)?;
        Ok(Contents { definitions, process_ends, intervals, series, site_sizes, end: None })
    }

    fn read(&mut self) -> Result<Option<Item>> {
        while self.ready.is_empty() {
            let Some(mut contents) = self.next_chunk(Detail::SiteSizes)? else { return Ok(None) };
            // Cuts come first, since they say in which interval each of the other times lies.
            let is_cut = |item: &mut Item| matches!(item, Item::Extra(extra) if Cut::of(extra).is_some());
            let cuts: Vec<_> = contents.definitions.extract_if(.., is_cut).collect();
            self.ready = contents.definitions.into();
            cuts.into_iter().rev().for_each(|cut| self.ready.push_front(cut));
            // A process's end follows its last interval directly, which is where a writer needs it.
            contents.process_ends.sort_by_key(|(_, last_index)| *last_index);
            let mut ends = contents.process_ends.into_iter().peekable();
            contents.series.sort_by_key(|(index, _)| *index);
            let mut series = contents.series.into_iter().peekable();
            let end_item = |(end, _)| Item::Record(Record::ProcessEnd(end));
            for interval in contents.intervals {
                let ended =
                    std::iter::from_fn(|| ends.next_if(|(_, last_index)| *last_index < interval.index));
                self.ready.extend(ended.map(end_item));
                while let Some((_, extra)) = series.next_if(|(index, _)| *index <= interval.index) {
                    self.ready.push_back(Item::Extra(extra));
                }
                self.ready.push_back(Item::Record(Record::Interval(interval)));
            }
            self.ready.extend(ends.map(end_item));
            if !contents.site_sizes.is_empty() {
                self.ready.push_back(Item::Record(Record::SiteSizes(contents.site_sizes)));
            }
            self.ready.extend(contents.end.map(Record::End).map(Item::Record));
        }
        // Many readers may be open, each resting at an interval with its definitions long passed on.
        if self.ready.len() < self.ready.capacity() / 16 {
            self.ready.shrink_to_fit();
        }
        Ok(self.ready.pop_front())
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.next_item()? {
                Ok(Item::Record(record)) => return Some(Ok(record)),
                Ok(_) => {}
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
