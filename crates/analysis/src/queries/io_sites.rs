//! Which code read and wrote.

use std::cmp::Reverse;

use heaplapse_format::extras::{SiteDetail, SiteIo};
use heaplapse_format::index::Choice;
use heaplapse_format::{EndpointId, Mode, Result, StackId};
use rustc_hash::FxHashMap;

use crate::{EndpointActivity, Folding, Frame, Recording, Scope, Site, Traffic};

/// One whole call stack that read or wrote, summed over threads and processes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct IoSite {
    pub stack: StackId,
    pub traffic: Traffic,
    /// Busiest first.
    pub endpoints: Vec<EndpointActivity>,
}

/// The I/O sites whose stacks end in one line of the user's code.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct IoGroup<'a> {
    pub frame: Option<Frame<'a>>,
    /// In the order in which the sites were given.
    pub stacks: Vec<StackId>,
    pub traffic: Traffic,
    /// Busiest first.
    pub endpoints: Vec<EndpointActivity>,
}

fn busiest_first(traffic: Traffic) -> impl Ord {
    Reverse((traffic.bytes(), traffic.calls()))
}

/// Their sum, and each once.
fn add_up(parts: impl Iterator<Item = EndpointActivity>) -> (Traffic, Vec<EndpointActivity>) {
    let (mut total, mut sums) = (Traffic::default(), FxHashMap::<EndpointId, Traffic>::default());
    for EndpointActivity { id, traffic } in parts {
        total += traffic;
        *sums.entry(id).or_default() += traffic;
    }
    let mut endpoints: Vec<_> =
        sums.into_iter().map(|(id, traffic)| EndpointActivity { id, traffic }).collect();
    endpoints.sort_unstable_by_key(|endpoint| (busiest_first(endpoint.traffic), endpoint.id));
    (total, endpoints)
}

impl IoSite {
    /// Its part on one file or peer, if it has any.
    pub fn on(&self, endpoint: EndpointId) -> Option<Self> {
        let used = *self.endpoints.iter().find(|used| used.id == endpoint)?;
        Some(Self { stack: self.stack, traffic: used.traffic, endpoints: vec![used] })
    }
}

impl Recording {
    /// Why [`Self::io_sites`] has no answer, if it has none.
    pub fn why_no_io_sites(&self) -> Option<&'static str> {
        if !self.header().measured.io {
            Some("--no-io left I/O out")
        } else if self.header().mode != Mode::Stacks {
            Some("--mode left stacks out")
        } else if !self.extras().has_site_detail(SiteDetail::Io) {
            Some("the release that made this recording took no stacks for I/O")
        } else {
            None
        }
    }

    /// By bytes read and written together, largest first. Unattributed I/O is in none of them.
    pub fn io_sites(&self, scope: &Scope) -> Result<Option<Vec<IoSite>>> {
        if self.why_no_io_sites().is_some() {
            return Ok(None);
        }
        let selection = self.select(scope);
        let mut rows = self.series::<SiteIo>(&[selection.range.start, selection.range.end])?.remove(0);
        rows.retain(|row| selection.has_thread(row.thread) && selection.has_stack(row.stack));
        rows.sort_unstable_by_key(|row| row.stack);
        let part = |row: &SiteIo| EndpointActivity {
            id: row.endpoint,
            traffic: Traffic {
                read: row.read.0,
                written: row.written.0,
                read_calls: row.read_calls.0,
                write_calls: row.write_calls.0,
            },
        };
        let site = |rows: &[SiteIo]| {
            let (traffic, endpoints) = add_up(rows.iter().map(part));
            IoSite { stack: rows[0].stack, traffic, endpoints }
        };
        let mut sites: Vec<_> = rows.chunk_by(|a, b| a.stack == b.stack).map(site).collect();
        sites.sort_by_key(|site| busiest_first(site.traffic));
        Ok(Some(sites))
    }

    /// As [`Self::group_sites`], but busiest first.
    pub fn group_io_sites(&self, sites: &[IoSite], folding: &Folding) -> Vec<IoGroup<'_>> {
        let by_stack: FxHashMap<_, _> = sites.iter().map(|site| (site.stack, site)).collect();
        let bare: Vec<_> = sites.iter().map(|site| Site { stack: site.stack, ..Site::default() }).collect();
        let mut groups = Vec::new();
        for group in self.group_sites(&bare, folding) {
            let parts = group.stacks.iter().flat_map(|stack| &by_stack[stack].endpoints);
            let (traffic, endpoints) = add_up(parts.copied());
            groups.push(IoGroup { frame: group.frame, stacks: group.stacks, traffic, endpoints });
        }
        groups.sort_by_key(|group| busiest_first(group.traffic));
        groups
    }
}
