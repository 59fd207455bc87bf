//! An open file, whose definitions are read at once and whose intervals are read on demand.

use std::path::Path;
use std::sync::Arc;

use super::cache::Cache;
use super::node::{Entry, Node, Shape, Shard, StoredEntry, Table};
use super::series::Held;
use crate::chunk::{self, Chunk, Seal};
use crate::codec::{Batch, Catalog, Dictionary, Frame, get_rows};
use crate::error::{Fault, ensure};
use crate::extras::Extras;
use crate::source::Source;
use crate::trailer::Trailer;
use crate::{End, Error, Header, Interval, Item, ProcessEnd, Record, Result, SiteRow, SiteSizeRow};

/// A file up to this size is scanned; a larger one is opened from its trailer, if that is there.
const SCANNED_BYTES: u64 = 32 << 20;
const NODE_CACHE_BYTES: usize = 32 << 20;
const ROW_CACHE_BYTES: usize = 128 << 20;
const SERIES_CACHE_BYTES: usize = 32 << 20;
const ROW_BYTES: usize = size_of::<SiteRow>() + 8;

/// How much of a batch is decoded, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Detail {
    /// Heap rows may be summed by thread, under the empty stack.
    Threads,
    Sites,
    SiteSizes,
}

/// The contents of a batch, or of a shard.
#[derive(Debug, Default)]
pub struct Rows {
    /// A batch's.
    pub intervals: Vec<Interval>,
    /// A shard's, of heap or mappings.
    pub sites: Vec<SiteRow>,
    pub site_sizes: Vec<SiteSizeRow>,
}

/// What [`Store::load`] finds.
pub enum Fact {
    /// Any record but intervals, sizes and ends.
    Definition(Record),
    /// With the last interval that has anything of the process.
    ProcessEnd(ProcessEnd, u64),
}

pub struct Store {
    source: Source,
    header: Header,
    seal: Seal,
    /// Where the sound part that has been loaded ends.
    position: u64,
    roots: Vec<Entry>,
    end: Option<End>,
    damage: Option<Error>,
    checks_at_once: bool,
    pub(super) catalog: Catalog,
    dictionary: Dictionary,
    extras: Extras,
    nodes: Cache<u64, Node>,
    rows: Cache<(u64, Option<Detail>), Rows>,
    /// By offset and kind.
    pub(super) series: Cache<(u64, u32), Held>,
}

/// Whether a file is damaged in a way that a store [`Store::without_check`] has not noticed on loading.
pub fn has_hidden_damage(path: &Path) -> Result<bool> {
    let Store { source, seal, .. } = Store::open(path)?;
    Ok(source.len()? > SCANNED_BYTES
        && Trailer::find(&source, seal).is_some()
        && !source.is_intact(&mut |_| {})?)
}

impl Store {
    /// Reads only the header; [`Self::load`] comes next.
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(Source::open(path)?)
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::new(Source::Bytes(bytes))
    }

    fn new(source: Source) -> Result<Self> {
        let (header, seal, position) = chunk::read_header(&mut source.at(0))?;
        Ok(Self {
            source,
            header,
            seal,
            position,
            roots: Vec::new(),
            end: None,
            damage: None,
            checks_at_once: true,
            catalog: Catalog::default(),
            dictionary: Dictionary::default(),
            extras: Extras::default(),
            nodes: Cache::new(NODE_CACHE_BYTES),
            rows: Cache::new(ROW_CACHE_BYTES),
            series: Cache::new(SERIES_CACHE_BYTES),
        })
    }

    /// Lets a large, finished file load without being read whole. A chunk is then checked only when it is
    /// needed, and damage is that query's error. [`has_hidden_damage`] does the rest of the check.
    pub fn without_check(self) -> Self {
        Self { checks_at_once: false, ..self }
    }

    /// Those that belong to no interval, as far as the file is loaded. [`Self::series`] gives the others.
    pub fn extras(&self) -> &Extras {
        &self.extras
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// `None` while the recording is unfinished.
    pub fn end(&self) -> Option<&End> {
        self.end.as_ref()
    }

    /// What stopped [`Self::load`] before the end of the file, unless that is merely unfinished.
    pub fn damage(&self) -> Option<&Error> {
        self.damage.as_ref()
    }

    /// The top of the tree, in order of time.
    pub fn roots(&self) -> &[Entry] {
        &self.roots
    }

    /// Takes in what the file has gained since the last call, and tells whether there was anything.
    ///
    /// `progress` is told the offset reached and the file's size.
    pub fn load(&mut self, visit: &mut dyn FnMut(Fact), progress: &mut dyn FnMut(u64, u64)) -> Result<bool> {
        let (start, size) = (self.position, self.source.len()?);
        if self.roots.is_empty() && size > SCANNED_BYTES && self.adopt_index(size, progress)? {
            self.define_below(&self.roots.clone(), visit, &mut |offset| progress(offset, size))?;
        }
        while self.position < size && self.damage.is_none() {
            match self.scan(visit) {
                Ok(()) => progress(self.position.min(size), size),
                Err(Error::Cut { .. }) => break,
                Err(error @ Error::Damaged { .. }) => {
                    self.damage = Some(error);
                    return Ok(true);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(self.position > start)
    }

    /// Takes the roots from the end of a finished file, if they are there and the file is sound.
    fn adopt_index(&mut self, size: u64, progress: &mut dyn FnMut(u64, u64)) -> Result<bool> {
        let Some((trailer, offset)) = Trailer::find(&self.source, self.seal) else { return Ok(false) };
        // Without nodes, or with damage, it takes a scan.
        if trailer.roots.is_empty()
            || self.checks_at_once && !self.source.is_intact(&mut |offset| progress(offset, size))?
        {
            return Ok(false);
        }
        let end = trailer.end();
        let stored =
            StoredEntry { offset, range: 0..crate::codec::MAX_INDEX, height: u8::MAX, ..Default::default() };
        self.roots = Entry::adopt(&Entry { stored, floor: self.position }, trailer.roots).unwrap_or_default();
        if !self.roots.is_empty() {
            (self.end, self.position) = (Some(end), size);
        }
        Ok(!self.roots.is_empty())
    }

    fn define_below(
        &mut self,
        entries: &[Entry],
        visit: &mut dyn FnMut(Fact),
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        for entry in entries.iter().filter(|entry| entry.stored.has_definitions) {
            if entry.is_batch() {
                self.define(&self.chunk(entry.stored.offset, chunk::BATCH)?, visit)?;
                progress(entry.stored.offset);
            } else {
                // A node's digest may refer to what is defined below it, so only its shape can be read yet.
                let chunk = self.chunk(entry.stored.offset, chunk::NODE)?;
                let children =
                    chunk.decode(|payload| Entry::adopt(entry, Shape::decode(payload)?.children))?;
                self.define_below(&children, visit, progress)?;
            }
        }
        Ok(())
    }

    fn define(&mut self, chunk: &Chunk, visit: &mut dyn FnMut(Fact)) -> Result<StoredEntry> {
        chunk.decode(|payload| {
            let batch = Batch::parse(chunk.version, payload)?;
            let definitions = batch.definitions(&mut self.dictionary, &mut self.catalog)?;
            let ends = definitions.admit(&mut self.catalog, |item| match item {
                Item::Record(record) => visit(Fact::Definition(record)),
                Item::Extra(extra) => self.extras.add(extra),
                Item::Unknown => {}
            })?;
            ends.into_iter().for_each(|(end, index)| visit(Fact::ProcessEnd(end, index)));
            Ok(StoredEntry::of_batch(chunk.offset, &batch.outline, batch.has_definitions()))
        })
    }

    /// Takes in the next chunk.
    fn scan(&mut self, visit: &mut dyn FnMut(Fact)) -> Result<()> {
        let offset = self.position;
        ensure(self.end.is_none(), "there is more after its end").map_err(|fault| fault.at(offset))?;
        let chunk =
            Chunk::read(&mut self.source.at(offset), offset, self.seal)?.ok_or(Error::Cut { offset })?;
        match chunk.kind {
            chunk::BATCH => {
                let stored = self.define(&chunk, visit)?;
                let is_in_order = self.roots.last().is_none_or(|last| last.range().end <= stored.range.start);
                ensure(is_in_order, "intervals are out of order").map_err(|fault| fault.at(offset))?;
                self.roots.push(Entry { stored, floor: offset });
            }
            chunk::NODE => chunk.decode(|payload| {
                let shape = Shape::decode(payload)?;
                let first = self.roots.len().saturating_sub(shape.children.len());
                let (below, stored) = (&self.roots[first..], shape.entry(offset));
                let entry =
                    Entry { stored, floor: below.first().ok_or(Fault("the index is not sound"))?.floor };
                ensure(
                    below.iter().map(|entry| &entry.stored).eq(&shape.children),
                    "the index is not sound",
                )?;
                Entry::adopt(&entry, shape.children)?;
                self.roots.splice(first.., [entry]);
                Ok(())
            })?,
            chunk::TRAILER => self.end = Some(Trailer::decode(&chunk)?.end()),
            _ => {}
        }
        self.position = chunk.end;
        Ok(())
    }

    pub(super) fn chunk(&self, offset: u64, kind: u8) -> Result<Chunk> {
        let chunk = Chunk::read(&mut self.source.at(offset), offset, self.seal)?;
        chunk
            .filter(|chunk| chunk.kind == kind)
            .ok_or(Fault("a chunk that the index names is missing").at(offset))
    }

    /// For an entry that is not a batch.
    pub fn node(&self, entry: &Entry) -> Result<Arc<Node>> {
        self.nodes.get(entry.stored.offset, || {
            let chunk = self.chunk(entry.stored.offset, chunk::NODE)?;
            let node = chunk.decode(|payload| Node::decode(payload, entry, &self.catalog))?;
            let rows =
                8 + 2 * node.children.len() + node.digest.as_ref().map_or(0, |digest| 2 * digest.row_count());
            Ok((node, rows * ROW_BYTES))
        })
    }

    /// For an entry that is a batch. It is kept for a while.
    pub fn batch(&self, entry: &Entry, detail: Detail) -> Result<Arc<Rows>> {
        self.rows.get((entry.stored.offset, Some(detail)), || {
            let rows = self.batch_once(entry, detail)?;
            let count: usize = rows.intervals.iter().map(|interval| 8 + interval.row_count() * 5 / 4).sum();
            let bytes = (count + rows.site_sizes.len() + 4) * ROW_BYTES;
            Ok((rows, bytes))
        })
    }

    /// Like [`Self::batch`], for a long pass that would only push out what is kept.
    pub fn batch_once(&self, entry: &Entry, detail: Detail) -> Result<Rows> {
        let chunk = self.chunk(entry.stored.offset, chunk::BATCH)?;
        chunk.decode(|payload| {
            let batch = Batch::parse(chunk.version, payload)?;
            ensure(batch.outline.range == entry.range(), "the index is not sound")?;
            let (intervals, site_sizes) = batch.rows(detail, &self.catalog)?;
            Ok(Rows { intervals, site_sizes, sites: Vec::new() })
        })
    }

    /// For one of [`Node::sums`] of this table.
    pub fn shard(&self, shard: &Shard, table: Table) -> Result<Arc<Rows>> {
        self.rows.get((shard.offset, None), || {
            let rows = self.chunk(shard.offset, chunk::SUMS)?.decode(|mut payload| {
                Frame::take(&mut payload)?.unpack(|input| {
                    let mut rows = Rows::default();
                    match table {
                        Table::SiteSizes => rows.site_sizes = get_rows(input, 1, &[])?.remove(0),
                        Table::Heap | Table::Mapped => rows.sites = get_rows(input, 1, &[])?.remove(0),
                    }
                    self.catalog.check_sites(&rows.sites)?;
                    self.catalog.check_site_sizes(&rows.site_sizes).map(|()| rows)
                })
            })?;
            let count = rows.sites.len() + rows.site_sizes.len();
            Ok((rows, (count + 4) * ROW_BYTES))
        })
    }
}
