//! The extras of a site: its I/O, and how long its blocks lived.

use heaplapse_format::extras::{HasSiteDetail, SiteDetail, SiteIo, SiteLifetime, Sum};
use heaplapse_format::{EndpointId, Mode, ProcessId, StackId, ThreadId};
use heaplapse_shm::counters::Transfers;
use heaplapse_shm::slot::lifetimes::{EDGES_NS, Lifetimes};
use heaplapse_shm::view::Corrupt;

use crate::options::Options;
use crate::output::records::Records;

/// Says which of them the recording has.
pub(crate) fn announce(options: &Options, records: &mut Records) {
    if options.measured.io && options.mode == Mode::Stacks {
        records.add_extra(HasSiteDetail::new(SiteDetail::Io));
    }
    if options.lifetimes {
        records.add_extra(HasSiteDetail::new(SiteDetail::Lifetimes));
    }
}

pub(super) fn add_io(
    thread: ThreadId,
    stack: StackId,
    endpoint: EndpointId,
    transfers: Transfers,
    records: &mut Records,
) {
    if stack != StackId::EMPTY && transfers != Transfers::default() {
        let Transfers { read, read_calls, written, write_calls } = transfers;
        let [read, read_calls, written, write_calls] = [read, read_calls, written, write_calls].map(Sum);
        records.add_extra(SiteIo::new(thread, stack, endpoint, read, read_calls, written, write_calls));
    }
}

/// A row for each of the slot's buckets that has blocks.
pub(super) fn lifetime_rows(
    process: ProcessId,
    stack: StackId,
    slot: Lifetimes,
) -> Result<impl Iterator<Item = SiteLifetime>, Corrupt> {
    let edges = EDGES_NS.get(slot.first_bucket as usize..).ok_or(Corrupt)?;
    let used = edges.iter().zip(slot.blocks).filter(|(_, blocks)| *blocks != 0);
    Ok(used.map(move |(edge_ns, blocks)| SiteLifetime::new(process, stack, edge_ns / 1_000, Sum(blocks))))
}
