//! Grows the tree while a file is written, in memory that does not depend on the length of the run.
//!
//! Batches are joined four at a time, and so are the results. A digest or a table's sums is written only
//! where it saves a reader much work, so a short recording has no index at all.

use std::io::{self, Write};

use super::digest::Digest;
use super::node::{Shape, Shard, StoredEntry, Table};
use super::series::Series;
use crate::chunk::{self, Appender};
use crate::codec::{Catalog, Packer, Row, Unpacker, get_rows, put_rows, sum_rows};
use crate::extras::Extra;
use crate::{Interval, SiteRow, SiteSizeRow};

const FAN_OUT: usize = 4;
const MAX_CHILDREN: usize = 64;
/// A run whose totals would take this many rows to add up ends with sums over all of it.
const WHOLE_RUN_ROWS: u64 = 1 << 21;
const SHARD_ROWS: usize = 2_048;
/// Sums with more rows are given up: the keys hardly repeat, or the writer would grow with them.
const MAX_SITE_ROWS: usize = 1 << 18;
const MAX_DIGEST_ROWS: usize = 1 << 15;

/// A summary is written where it replaces at least `least` rows, and `ratio` times its own.
struct Worth {
    least: u64,
    ratio: u64,
}

impl Worth {
    const DIGEST: Self = Self { least: 1_024, ratio: 16 };
    const SERIES: Self = Self { least: 1_024, ratio: 16 };
    /// By [`Table`]. Sizes by site are only ever asked for over the whole run.
    const SUMS: [Self; 3] = [
        Self { least: 1 << 17, ratio: 3 },
        Self { least: 1 << 10, ratio: 8 },
        Self { least: 1 << 20, ratio: 32 },
    ];
    const WHOLE_RUN: [Self; 3] = [const { Self { least: 1 << 10, ratio: 3 } }; 3];

    fn holds(&self, replaced: u64, rows: usize) -> bool {
        replaced >= self.least.max(self.ratio * rows as u64)
    }
}

/// Batches in a row. Its summaries are kept packed, and are `None` once they were given up.
struct Stretch {
    entries: Vec<StoredEntry>,
    /// Empty if there were no intervals.
    digest: Option<Vec<u8>>,
    /// The rows that a reader decodes to get the same.
    digest_cost: u64,
    /// By [`Table`].
    sums: [Option<Vec<u8>>; 3],
    series: Series,
}

#[derive(Default)]
pub(crate) struct Builder {
    /// Shortest stretches first, each list in order of time.
    tiers: Vec<Vec<Stretch>>,
}

impl Builder {
    /// Takes in the batch that was just written.
    pub(crate) fn add(
        &mut self,
        entry: StoredEntry,
        (intervals, digests, site_sizes): (&[Interval], Vec<Digest>, &[SiteSizeRow]),
        series: Vec<Vec<Extra>>,
        catalog: &Catalog,
        out: &mut Appender<impl Write>,
    ) -> io::Result<()> {
        let sums = |rows: fn(&Interval) -> &Vec<SiteRow>| {
            if intervals.iter().any(|interval| rows(interval).len() > MAX_SITE_ROWS) {
                return None;
            }
            let mut rows =
                intervals.iter().flat_map(rows).map(|row| SiteRow { peak_offset: 0, ..*row }).collect();
            sum_rows(&mut rows);
            pack_rows(&rows)
        };
        // Checking a chunk's checksum costs about as much as decoding a row for each 64 bytes.
        let digest_cost = digests.iter().map(Digest::row_count).sum::<usize>() as u64
            + (out.position() - entry.offset) / 64;
        let mut stretch = Stretch {
            entries: vec![entry],
            digest: pack_digest(Digest::join(digests).as_ref()),
            digest_cost,
            sums: [sums(|interval| &interval.heap), sums(|interval| &interval.mapped), pack_rows(site_sizes)],
            series: Series::of_batch(series.into_iter().flatten(), catalog),
        };
        for tier in &mut self.tiers {
            tier.push(stretch);
            if tier.len() < FAN_OUT {
                return Ok(());
            }
            stretch = join(std::mem::take(tier), &Worth::SUMS, catalog, out)?;
        }
        self.tiers.push(vec![stretch]);
        Ok(())
    }

    /// Gives the entries that no node points at, in order; none if the file has no nodes.
    pub(crate) fn finish(
        self,
        catalog: &Catalog,
        out: &mut Appender<impl Write>,
    ) -> io::Result<Vec<StoredEntry>> {
        let parts: Vec<_> = self.tiers.into_iter().rev().flatten().collect();
        let mut roots: Vec<_> = parts.iter().flat_map(|part| part.entries.clone()).collect();
        if roots.iter().flat_map(|root| root.costs).sum::<u64>() >= WHOLE_RUN_ROWS {
            roots = join(parts, &Worth::WHOLE_RUN, catalog, out)?.entries;
        }
        Ok(if roots.iter().any(|root| root.height > 0) { roots } else { Vec::new() })
    }
}

fn join(
    parts: Vec<Stretch>,
    worth: &[Worth; 3],
    catalog: &Catalog,
    out: &mut Appender<impl Write>,
) -> io::Result<Stretch> {
    let children: Vec<_> = parts.iter().flat_map(|part| part.entries.clone()).collect();
    let mut shape = Shape { children, sums: Default::default() };
    let sums = [
        join_sums::<10, SiteRow>(&parts, Table::Heap, worth, &mut shape, out)?,
        join_sums::<10, SiteRow>(&parts, Table::Mapped, worth, &mut shape, out)?,
        join_sums::<6, SiteSizeRow>(&parts, Table::SiteSizes, worth, &mut shape, out)?,
    ];
    let packed: Option<Vec<_>> = parts.iter().map(|part| part.digest.as_deref()).collect();
    let unpacked = packed.iter().flatten().filter(|bytes| !bytes.is_empty());
    let digests = unpacked.map(|bytes| Digest::get(&mut Unpacker::plain(bytes), catalog));
    let digest = Digest::join(digests.collect::<Result<Vec<_>, _>>()?);

    let mut digest_cost = parts.iter().map(|part| part.digest_cost).sum();
    let stored_digest = digest.as_ref().filter(|digest| Worth::DIGEST.holds(digest_cost, digest.row_count()));
    // Reading a node costs as much as decoding some dozens of rows.
    stored_digest
        .inspect(|digest| digest_cost = digest.row_count() as u64 + Worth::DIGEST.least / FAN_OUT as u64);
    let (all_series, chunks) = (parts.iter().map(|part| &part.series), shape.children.len());
    let (mut series, stored_series) =
        Series::join(all_series, chunks, |cost, rows| Worth::SERIES.holds(cost, rows), catalog)?;
    let is_needed = stored_digest.is_some()
        || !stored_series.is_empty()
        || shape.sums.iter().any(Option::is_some)
        || shape.children.len() >= MAX_CHILDREN;
    let entries = if is_needed {
        let payload =
            [shape.encode(stored_digest)?, series.encode(&stored_series, chunks, catalog)?].concat();
        vec![shape.entry(out.append(chunk::NODE, &payload)?)]
    } else {
        shape.children
    };
    Ok(Stretch {
        entries,
        digest: packed.and_then(|_| pack_digest(digest.as_ref())),
        digest_cost,
        sums,
        series,
    })
}

/// Adds up one table, writes it if that is worth while, and gives it packed.
fn join_sums<const N: usize, R: Row<N>>(
    parts: &[Stretch],
    table: Table,
    worth: &[Worth; 3],
    shape: &mut Shape,
    out: &mut Appender<impl Write>,
) -> io::Result<Option<Vec<u8>>> {
    let mut rows: Vec<R> = Vec::new();
    for part in parts {
        let Some(bytes) = &part.sums[table as usize] else { return Ok(None) };
        rows.extend(get_rows::<N, R>(&mut Unpacker::plain(bytes), 1, &[])?.remove(0));
        sum_rows(&mut rows);
        if rows.len() > MAX_SITE_ROWS {
            return Ok(None);
        }
    }
    let replaced = shape.children.iter().map(|child| child.costs[table as usize]).sum();
    if worth[table as usize].holds(replaced, rows.len()) {
        let shards = rows.chunks(SHARD_ROWS).map(|rows| {
            let mut packer = Packer::default();
            put_rows(&mut packer, [rows], &[]);
            let (offset, stacks) =
                (out.append(chunk::SUMS, &packer.frame()?)?, rows[0].key().0..=rows[rows.len() - 1].key().0);
            Ok(Shard { offset, stacks, rows: rows.len() as u32 })
        });
        shape.sums[table as usize] = Some(shards.collect::<io::Result<_>>()?);
    }
    Ok(pack_rows(&rows))
}

fn pack_rows<const N: usize, R: Row<N>>(rows: &[R]) -> Option<Vec<u8>> {
    (rows.len() <= MAX_SITE_ROWS).then(|| {
        let mut packer = Packer::default();
        put_rows(&mut packer, [rows], &[]);
        packer.into_bytes()
    })
}

fn pack_digest(digest: Option<&Digest>) -> Option<Vec<u8>> {
    let mut packer = Packer::default();
    if digest.is_some_and(|digest| digest.row_count() > MAX_DIGEST_ROWS) {
        return None;
    }
    digest.inspect(|digest| digest.put(&mut packer));
    Some(packer.into_bytes())
}
