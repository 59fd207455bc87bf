//! The coarse levels of the extras of intervals: what a node keeps of them, and how a reader uses that.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::node::{Entry, Shape};
use super::store::Store;
use crate::Result;
use crate::chunk;
use crate::codec::{Batch, Catalog, Frame, Packer, Unpacker, get_series};
use crate::error::{Checked, ensure};
use crate::extras::{Extra, Kind, Value, fold};

/// A kind's folded rows are given up beyond this many, which bounds the writer's memory.
const MAX_ROWS: usize = 1 << 16;
/// Reading a chunk costs as much as decoding this many rows.
const CHUNK_COST: u64 = 32;

/// What a writer keeps of one kind over a stretch of batches.
struct Folded {
    /// Packed, and `None` once they were given up.
    rows: Option<Vec<u8>>,
    /// The rows that a reader decodes to get the same.
    cost: u64,
}

impl Folded {
    /// `rows` are folded.
    fn new(rows: Option<&[Extra]>, cost: u64, catalog: &Catalog) -> Self {
        let pack = |rows: &[Extra]| {
            let mut packer = Packer::default();
            catalog.layouts.put_rows(&mut packer, rows.iter().map(|row| (0, row)));
            packer.into_bytes()
        };
        Self { rows: rows.filter(|rows| rows.len() <= MAX_ROWS).map(pack), cost }
    }
}

/// By kind.
#[derive(Default)]
pub(super) struct Series(BTreeMap<u32, Folded>);

impl Series {
    /// `rows` has those of each key in order of time.
    pub(super) fn of_batch(rows: impl Iterator<Item = Extra>, catalog: &Catalog) -> Self {
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        rows.for_each(|row| kinds.entry(row.layout().kind).or_default().push(row));
        let folded = |(kind, mut rows): (u32, Vec<Extra>)| {
            let cost = rows.len() as u64;
            fold(&mut rows);
            (kind, Folded::new(Some(&rows), cost, catalog))
        };
        Self(kinds.into_iter().map(folded).collect())
    }

    /// Joins stretches that are `chunks` entries in all. It also gives the rows that a node should keep:
    /// those of each kind for which `is_worth` holds of the cost that they save and their number.
    pub(super) fn join<'a>(
        parts: impl Iterator<Item = &'a Self>,
        chunks: usize,
        is_worth: impl Fn(u64, usize) -> bool,
        catalog: &Catalog,
    ) -> Checked<(Self, Vec<Extra>)> {
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        for (kind, folded) in parts.flat_map(|part| &part.0) {
            kinds.entry(*kind).or_default().push(folded);
        }
        let (mut joined, mut kept) = (Self::default(), Vec::new());
        for (kind, parts) in kinds {
            let mut cost = parts.iter().map(|part| part.cost).sum();
            let packed: Option<Vec<_>> = parts.iter().map(|part| part.rows.as_deref()).collect();
            let mut rows = Vec::new();
            for bytes in packed.iter().flatten() {
                let placed = get_series(&mut Unpacker::plain(bytes), None, catalog)?;
                rows.extend(placed.into_iter().map(|(_, row)| row));
                fold(&mut rows);
            }
            if packed.is_some() && is_worth(cost + CHUNK_COST * chunks as u64, rows.len()) {
                cost = rows.len() as u64;
                kept.extend_from_slice(&rows);
            }
            joined.0.insert(kind, Folded::new(packed.map(|_| &rows[..]), cost, catalog));
        }
        Ok((joined, kept))
    }

    /// The last frame of a node that keeps `rows`, or nothing if there is no such extra below it.
    pub(super) fn encode(
        &mut self,
        rows: &[Extra],
        chunks: usize,
        catalog: &Catalog,
    ) -> std::io::Result<Vec<u8>> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let mut further_down = Vec::new();
        for (kind, folded) in &mut self.0 {
            if !rows.iter().any(|row| row.layout().kind == *kind) {
                folded.cost += CHUNK_COST * chunks as u64;
                further_down.push([u64::from(*kind)]);
            }
        }
        let mut packer = Packer::default();
        packer.table(&further_down);
        catalog.layouts.put_rows(&mut packer, rows.iter().map(|row| (0, row)));
        packer.frame()
    }
}

/// What one chunk has of one kind.
#[derive(Default)]
pub(super) struct Held {
    /// Each with its interval. A node's are folded, and have its first.
    rows: Vec<(u64, Extra)>,
    /// A node's, if the kind occurs below it.
    children: Vec<Entry>,
}

impl Store {
    /// For a kind of [`Place::Intervals`](crate::extras::Place): its rows between each two neighbours of
    /// `edges`, which are rising indexes of intervals, folded to one for each key.
    ///
    /// The levels at a moment are thus the rows from 0 up to it. It decodes raw rows only near the edges.
    pub fn series<K: Kind>(&self, edges: &[u64]) -> Result<Vec<Vec<K>>> {
        let parts = edges.windows(2).map(|part| {
            let mut folder = Folder { kind: K::NUMBER, range: part[0]..part[1], rows: Vec::new(), folded: 0 };
            folder.gather(self, self.roots())?;
            fold(&mut folder.rows);
            Ok(folder.rows.iter().filter_map(K::of).collect())
        });
        parts.collect()
    }

    fn held(&self, entry: &Entry, kind: u32) -> Result<Arc<Held>> {
        self.series.get((entry.stored.offset, kind), || {
            let held = if entry.is_batch() {
                self.held_by_batch(entry, kind)
            } else {
                self.held_by_node(entry, kind)
            }?;
            let values: usize = held.rows.iter().map(|(_, row)| 2 + row.layout().roles.len()).sum();
            let bytes = values * size_of::<Value>() + (held.children.len() + 2) * size_of::<Entry>();
            Ok((held, bytes))
        })
    }

    fn held_by_batch(&self, entry: &Entry, kind: u32) -> Result<Held> {
        let chunk = self.chunk(entry.stored.offset, chunk::BATCH)?;
        chunk.decode(|payload| {
            let batch = Batch::parse(chunk.version, payload)?;
            ensure(batch.outline.range == entry.range(), "the index is not sound")?;
            Ok(Held { rows: batch.series(Some(kind), &self.catalog)?, children: Vec::new() })
        })
    }

    fn held_by_node(&self, entry: &Entry, kind: u32) -> Result<Held> {
        self.chunk(entry.stored.offset, chunk::NODE)?.decode(|mut payload| {
            let shape = Shape::decode(payload)?;
            // The shape and the digest come first.
            Frame::take(&mut payload)?;
            Frame::take(&mut payload)?;
            let Some(frame) = Frame::take_optional(&mut payload)? else { return Ok(Held::default()) };
            frame.unpack(|input| {
                let is_further_down = input.table()?.contains(&[kind.into()]);
                let rows = get_series(input, Some(kind), &self.catalog)?;
                if rows.is_empty() && !is_further_down {
                    return Ok(Held::default());
                }
                let rows = rows.into_iter().map(|(_, row)| (entry.range().start, row)).collect();
                Ok(Held { rows, children: Entry::adopt(entry, shape.children)? })
            })
        })
    }
}

/// Folds one kind over one range.
struct Folder {
    kind: u32,
    range: std::ops::Range<u64>,
    rows: Vec<Extra>,
    /// How many rows the last folding left.
    folded: usize,
}

impl Folder {
    fn gather(&mut self, store: &Store, entries: &[Entry]) -> Result<()> {
        for entry in entries {
            let range = entry.range();
            if range.start.max(self.range.start) >= range.end.min(self.range.end) {
                continue;
            }
            let held = store.held(entry, self.kind)?;
            let is_inside = self.range.start <= range.start && range.end <= self.range.end;
            if !entry.is_batch() && (held.rows.is_empty() || !is_inside) {
                self.gather(store, &held.children)?;
                continue;
            }
            let inside = held.rows.iter().filter(|(index, _)| self.range.contains(index));
            self.rows.extend(inside.map(|(_, row)| row.clone()));
            if self.rows.len() > 2 * self.folded.max(MAX_ROWS) {
                fold(&mut self.rows);
                self.folded = self.rows.len();
            }
        }
        Ok(())
    }
}
