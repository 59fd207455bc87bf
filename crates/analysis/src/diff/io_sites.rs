//! The code that read and wrote, in two recordings side by side.

use std::cmp::Reverse;

use heaplapse_format::StackId;
use rustc_hash::FxHashMap;

use super::identity::Identities;
use super::names::bare_function;
use super::{Diff, Rule, Sides, pairing};
use crate::{Counters, Folding, Frame, IoSite, Recording, Site, Traffic, text};

/// One I/O site as both recordings have it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct IoSiteChange {
    /// None where the site is absent.
    pub stacks: Sides<Option<StackId>>,
    pub traffic: Sides<Traffic>,
}

/// The I/O sites that end in one line of the user's code.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct IoLineChange<'a> {
    /// As the new recording has it, unless it is gone.
    pub frame: Option<Frame<'a>>,
    /// The site that changed most.
    pub largest: &'a IoSiteChange,
    pub traffic: Sides<Traffic>,
}

impl IoSiteChange {
    /// The stack to show: the new recording's, unless the site is gone.
    pub fn stack<'a>(&self, recordings: Sides<&'a Recording>) -> (&'a Recording, StackId) {
        match self.stacks.new {
            Some(stack) => (recordings.new, stack),
            None => (recordings.old, self.stacks.old.unwrap_or_default()),
        }
    }
}

/// Of all four counters, so that reads which became writes, and small calls which became large, show too.
fn largest_change_first(traffic: Sides<Traffic>) -> impl Ord {
    let moved = |counter: fn(Traffic) -> u64| traffic.map(counter).change().unsigned_abs();
    let bytes = moved(|traffic| traffic.read).saturating_add(moved(|traffic| traffic.written));
    let calls = moved(|traffic| traffic.read_calls).saturating_add(moved(|traffic| traffic.write_calls));
    // A system call takes about as long as copying a page.
    Reverse(bytes.saturating_add(calls.saturating_mul(4096)))
}

/// Pairing tells the calls within a function apart by four figures, whatever they count.
fn for_pairing(&IoSite { stack, traffic, .. }: &IoSite) -> Site {
    let counters = Counters {
        allocations: traffic.read_calls,
        allocated_bytes: traffic.read,
        frees: traffic.write_calls,
        leaked_bytes: traffic.written,
        ..Counters::default()
    };
    Site { stack, counters }
}

pub(super) fn compare(recordings: Sides<&Recording>, sites: Sides<Vec<IoSite>>) -> Vec<IoSiteChange> {
    let mut identities = Identities::new(recordings.old, recordings.new);
    let described = recordings.zip(sites.as_ref()).map(|(recording, sites)| {
        identities.describe(recording, &sites.iter().map(for_pairing).collect::<Vec<_>>()).0
    });
    let bare = std::cell::LazyCell::new(|| identities.bare_numbers());
    let mut changes = Vec::new();
    for [old, new] in pairing::pair([&described.old, &described.new], |number| bare[number as usize]) {
        let members = sites.as_ref().zip(Sides { old: &old, new: &new });
        let stacks = members.map(|(sites, members)| members.first().map(|&at| sites[at].stack));
        let traffic = members.map(|(sites, members)| {
            let mut sum = Traffic::default();
            members.iter().for_each(|&at| sum += sites[at].traffic);
            sum
        });
        changes.push(IoSiteChange { stacks, traffic });
    }
    changes.sort_by_key(|site| largest_change_first(site.traffic));
    changes
}

impl Diff {
    /// Of all [`Self::io_sites`], largest change first.
    pub fn io_lines<'a>(
        &'a self,
        recordings: Sides<&'a Recording>,
        folding: &Folding,
    ) -> Vec<IoLineChange<'a>> {
        let name = |frame: Option<Frame<'a>>| {
            let frame = frame?;
            let function = frame.function.map_or_else(|| frame.name().into_owned(), bare_function);
            Some((function, frame.file.map(text::file_name), frame.line))
        };
        let sites = self.io_sites.iter().flatten().map(|site| {
            let frames =
                recordings.zip(site.stacks).map(|(recording, stack)| recording.site_frame(stack?, folding));
            (site, frames)
        });
        let sites: Vec<_> = sites.collect();
        // A site that is gone goes where the others of its line have moved.
        let moved: FxHashMap<_, _> =
            sites.iter().filter_map(|(_, frames)| Some((name(frames.old)?, frames.new?))).collect();
        let (mut lines, mut places) = (Vec::new(), FxHashMap::default());
        for (site, frames) in sites {
            let frame = frames.new.or_else(|| moved.get(&name(frames.old)?).copied()).or(frames.old);
            let at = *places.entry(name(frame)).or_insert_with(|| {
                lines.push(IoLineChange { frame, largest: site, traffic: Sides::default() });
                lines.len() - 1
            });
            lines[at].traffic.old += site.traffic.old;
            lines[at].traffic.new += site.traffic.new;
        }
        lines.sort_by_key(|line| largest_change_first(line.traffic));
        lines
    }

    /// The lines that moved a total of I/O the way that broke the rule, the most to blame first.
    pub fn io_lines_behind<'a>(
        &'a self,
        rule: &Rule,
        recordings: Sides<&'a Recording>,
        folding: &Folding,
    ) -> Vec<IoLineChange<'a>> {
        let push = |line: &IoLineChange| {
            let change = line.traffic.map(|traffic| rule.metric().weight(&traffic.into())).change();
            if rule.is_upper_limit() { change } else { change.saturating_neg() }
        };
        let mut lines = self.io_lines(recordings, folding);
        lines.retain(|line| push(line) > 0);
        lines.sort_by_key(|line| Reverse(push(line)));
        lines
    }
}
