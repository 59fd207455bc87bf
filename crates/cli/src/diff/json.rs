//! `diff --json`.

use std::io::{self, Write};

use heaplapse_analysis::diff::{IoSiteChange, Sides, SiteChange, SiteGroup, TaskChange};
use heaplapse_analysis::{Io, Listing, Metric};
use serde::Serialize;
use serde_json::{Value, json};

use super::Comparison;
use crate::json::{CountersJson, FrameJson, IoJson, Object, TrafficJson};
use crate::report::parts::PartsJson;

#[derive(Serialize)]
struct Both<T> {
    old: T,
    new: T,
}

fn both<T, U>(sides: Sides<T>, convert: impl FnMut(T) -> U) -> Both<U> {
    let Sides { old, new } = sides.map(convert);
    Both { old, new }
}

#[derive(Serialize)]
struct SiteJson<'a, T> {
    stack: Vec<FrameJson<'a>>,
    #[serde(flatten)]
    counters: Both<T>,
}

#[derive(Serialize)]
struct LineJson<'a> {
    frame: Option<FrameJson<'a>>,
    #[serde(flatten)]
    counters: Both<CountersJson>,
}

pub(super) fn sites(comparison: &Comparison) -> impl Iterator<Item = impl Serialize> {
    let site = |site: &SiteChange| {
        let (recording, stack) = site.stack(comparison.recordings);
        let counters = both(site.figures(), CountersJson);
        SiteJson { stack: recording.frames(stack).map(FrameJson).collect(), counters }
    };
    comparison.diff.changed_sites().iter().take(comparison.args.top.unwrap_or(usize::MAX)).map(site)
}

pub(super) fn write<'a>(comparison: &'a Comparison, out: impl Write) -> io::Result<()> {
    let (diff, top) = (&comparison.diff, comparison.args.top.unwrap_or(usize::MAX));
    let mut object = Object::new(out);
    object.field("schema", 1)?;
    object.field("command", both(comparison.recordings, |recording| &recording.header().command))?;
    object.list("notes", &diff.notes)?;
    object.field("totals", both(diff.figures(), CountersJson))?;
    // `totals` has those of sites, and `io` the bytes read and written.
    let elsewhere: Vec<_> = Metric::listed(Listing::Sites).chain([Metric::Read, Metric::Written]).collect();
    for metric in Metric::listed(Listing::Diff).filter(|metric| !elsewhere.contains(metric)) {
        object.field(metric.key(), both(diff.figures(), |figures| crate::json::value(metric, &figures)))?;
    }
    object.field("memory", both(diff.memory, |parts| parts.map(PartsJson)))?;
    object.field("io", diff.io.map(|io| both(io, IoJson)))?;
    object.list("sites", sites(comparison))?;
    let lines = diff.changed_groups(comparison.recordings, &comparison.folding).into_iter().take(top);
    let line = |line: SiteGroup<'a>| LineJson {
        frame: line.frame.map(FrameJson),
        counters: both(line.figures(), CountersJson),
    };
    object.list("lines", lines.map(line))?;
    let sizes = diff.histogram.iter().map(|size| {
        let (min, max) = size.bucket.sizes().into_inner();
        json!({
            "min": min,
            "max": max,
            "old": {"allocations": size.allocations.old, "bytes": size.bytes.old},
            "new": {"allocations": size.allocations.new, "bytes": size.bytes.new},
        })
    });
    object.list("histogram", sizes)?;
    let endpoints = diff.endpoints.iter().filter(|endpoint| endpoint.traffic.differ()).map(|endpoint| {
        let traffic = both(endpoint.traffic, TrafficJson::from);
        json!({"kind": Io::name_of(endpoint.kind), "name": endpoint.name, "old": traffic.old, "new": traffic.new})
    });
    object.list("endpoints", endpoints.take(top))?;
    match &diff.io_sites {
        Some(sites) => {
            let changed = sites.iter().filter(|site| site.traffic.differ()).take(top);
            object.list("io_sites", changed.map(|site| io_site(comparison, site)))?;
        }
        None => object.field("io_sites", Value::Null)?,
    }
    object.list("processes", diff.processes.iter().take(top).map(task))?;
    object.list("threads", diff.threads.iter().take(top).map(task))?;
    object.list("broken", comparison.broken().map(ToString::to_string))?;
    object.finish()
}

fn io_site<'a>(comparison: &'a Comparison, site: &IoSiteChange) -> SiteJson<'a, TrafficJson> {
    let (recording, stack) = site.stack(comparison.recordings);
    SiteJson {
        stack: recording.frames(stack).map(FrameJson).collect(),
        counters: both(site.traffic, TrafficJson::from),
    }
}

fn task(task: &TaskChange) -> Value {
    let totals = both(task.totals, |totals| {
        json!({
            "count": totals.count,
            "allocations": totals.allocations,
            "allocated_bytes": totals.allocated_bytes,
            "peak_bytes": totals.peak_bytes,
            "read": totals.read,
            "written": totals.written,
        })
    });
    json!({"name": task.name, "old": totals.old, "new": totals.new})
}
