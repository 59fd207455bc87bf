//! `report --json`, written as it is made.

use std::io::{self, Write};

use heaplapse_analysis::{
    Counters, Io, IoSite, LifetimeClass, Mark, Point, ProcessActivity, ProcessUsage, Recording, Site,
    ThreadActivity, Traffic, Vitals, text, units,
};
use heaplapse_format::extras::Parts;
use heaplapse_format::{Exit, IoKind, Labels, Mode, ProcessId};
use serde::Serialize;
use serde_json::{Value, json};

use super::Report;
use super::held::WayWriter;
use super::parts::{PartsJson, PeakJson};
use super::stacks::Stacks;
use crate::findings;
use crate::json::{self, CountersJson, ExitJson, IoJson, Object};

pub(super) fn write(report: &Report, out: impl Write) -> io::Result<()> {
    let Report { recording, scope, heap, mapped, activity, .. } = report;
    let (header, top) = (recording.header(), report.args.top.unwrap_or(usize::MAX));
    let span = recording.span_ns(scope);
    let mut object = Object::new(out);
    object.field("schema", 1)?;
    object.field("command", &header.command)?;
    object.field("host", &header.host)?;
    object.field("labels", &header.labels)?;
    object.field("mode", text::mode_name(header.mode))?;
    object.field("left_out", recording.left_out())?;
    object.field("io_paths", &header.io_paths)?;
    object.field("start_unix_s", units::seconds(header.start_unix_ns))?;
    object.field("duration_s", units::seconds(recording.duration_ns()))?;
    object.field("interval_s", units::seconds(header.interval_ns))?;
    object.field("from_s", units::seconds(span.start))?;
    object.field("to_s", units::seconds(span.end))?;
    object.field("complete", recording.is_whole())?;
    object.field("exit", ExitJson(recording.exit()))?;
    object.list(
        "warnings",
        report.warnings.iter().map(|warning| json!({"kind": warning.kind, "message": warning.message})),
    )?;
    object.field("limit", super::limit::json(report))?;
    object.field("coarse", super::limit::coarse_json(report))?;
    object.field("totals", totals(report))?;
    if header.mode == Mode::Counts {
        object.field("histogram", Value::Null)?;
    } else {
        let classes = report.histogram.classes.iter().map(|class| {
            let (min, max) = class.bucket.sizes().into_inner();
            json!({"min": min, "max": max, "allocations": class.allocations, "bytes": class.bytes})
        });
        object.list("histogram", classes)?;
    }
    object.list_with("timeline", |list| {
        let mut memory = recording.memory_cursor(scope)?;
        recording.each_point(scope, |point| {
            let parts = memory.as_mut().map(|memory| memory.at(point.start_ns)).transpose()?;
            json::write(list.item()?, &Moment::new(report, point, parts))
        })
    })?;
    object.list("marks", report.marks.iter().map(|&(it, bytes)| mark(it, heap.seen.then_some(bytes))))?;
    object.list("workers", super::workers::json(report))?;
    object.list("processes", activity.processes.iter().map(|activity| process(report, activity)))?;
    object.list("threads", activity.each_thread().map(|activity| thread(recording, &activity)))?;
    object.list("files", endpoints(report, "path", &[IoKind::File]).take(top))?;
    object.list("peers", endpoints(report, "peer", &[IoKind::Network]).take(top))?;
    object.list("other_io", endpoints(report, "name", &[IoKind::Pipe, IoKind::Other]).take(top))?;
    let allocators = recording.allocators(&heap.sites).into_iter().map(|allocator| {
        let Counters { allocations, frees, allocated_bytes, peak_bytes, leaked_bytes, .. } =
            allocator.counters;
        json!({
            "name": allocator.name,
            "allocations": allocations,
            "frees": frees,
            "allocated_bytes": allocated_bytes,
            "peak_bytes": peak_bytes,
            "leaked_bytes": leaked_bytes,
        })
    });
    object.list("allocators", allocators)?;
    let listed = &heap.sites[..top.min(heap.sites.len())];
    let ways = WayWriter::new(recording, report.args.fold.folding(), listed);
    let mut stacks = Stacks::new(recording, report.args.compact);
    object.list_with("sites", |list| {
        heap.sites
            .iter()
            .take(top)
            .try_for_each(|site| stacks.write(list, site.stack, &heap_site(report, site, &ways)))
    })?;
    let resident = report.memory.by_site();
    object.list_with("mappings", |list| {
        mapped.sites.iter().take(top).try_for_each(|site| {
            stacks.write(list, site.stack, &mapping(site.counters, resident(site.stack)))
        })
    })?;
    match &report.io_sites {
        Some(sites) => object.list_with("io_sites", |list| {
            sites
                .iter()
                .take(top)
                .try_for_each(|site| stacks.write(list, site.stack, &io_site(recording, site, top)))
        })?,
        None => object.field("io_sites", Value::Null)?,
    }
    if report.memory.peak.is_some() {
        let file = |(path, bytes): &(String, u64)| json!({"path": path, "resident_bytes": bytes});
        object.list("mapped_files", report.memory.files.iter().take(top).map(file))?;
    } else {
        object.field("mapped_files", Value::Null)?;
    }
    object.list(
        "findings",
        report.findings.iter().map(|finding| {
            let mut row = findings::to_json(finding, recording, listed);
            row["held_by"] = finding.held_by.as_ref().map(|way| ways.json(way)).into();
            row
        }),
    )?;
    if let Some(functions) = &report.functions {
        object.list("functions", functions.json(top))?;
    }
    stacks.write_tables(&mut object)?;
    object.finish()
}

fn mark(mark: &Mark, live_bytes: Option<u64>) -> Value {
    json!({
        "t": units::seconds(mark.at_ns),
        "name": mark.name,
        "number": mark.number,
        "exact": mark.is_exact,
        "live_bytes": live_bytes,
        "process_id": mark.process.map(|ProcessId(id)| id),
    })
}

fn heap_site(report: &Report, site: &Site, ways: &WayWriter) -> impl Serialize {
    #[derive(Serialize)]
    struct HeapSite {
        #[serde(flatten)]
        counters: CountersJson,
        allocator: Option<String>,
        held_by: Option<Value>,
        lifetimes: Option<Value>,
    }
    HeapSite {
        counters: CountersJson(report.heap.site_figures(site)),
        allocator: report.recording.allocator_of(site.stack).map(Into::into),
        held_by: report.holders.held_by(&[site.stack]).map(|way| ways.json(&way)),
        lifetimes: report.lifetimes.as_ref().map(|all| lifetimes(all.of_site(site.stack))),
    }
}

fn lifetimes(classes: &[LifetimeClass]) -> Value {
    classes
        .iter()
        .map(|class| json!({"max_s": units::seconds(class.max_ns), "blocks": class.blocks}))
        .collect()
}

fn io_site(recording: &Recording, site: &IoSite, top: usize) -> Value {
    let endpoints = site.endpoints.iter().take(top).map(|used| {
        let endpoint = &recording.endpoints()[used.id.index()];
        let mut row = traffic("name", endpoint.name.as_str(), used.traffic);
        row["kind"] = Io::name_of(endpoint.kind).into();
        row
    });
    traffic("endpoints", endpoints.collect::<Value>(), site.traffic)
}

fn mapping(counters: Counters, resident_bytes: Option<u64>) -> Value {
    json!({
        "maps": counters.allocations,
        "unmaps": counters.frees,
        "mapped_bytes": counters.allocated_bytes,
        "peak_bytes": counters.peak_bytes,
        "leaked_bytes": counters.leaked_bytes,
        "resident_bytes": resident_bytes,
    })
}

/// The keys that the totals and each process have.
#[derive(Serialize)]
struct Measures {
    #[serde(flatten)]
    counters: CountersJson,
    peak_s: Option<f64>,
    io: Option<IoJson>,
    mapped_peak_bytes: Option<u64>,
    #[serde(flatten, with = "VitalsJson")]
    vitals: Vitals,
    #[serde(flatten)]
    memory: PeakJson,
}

struct VitalsJson;

impl VitalsJson {
    fn serialize<S: serde::Serializer>(vitals: &Vitals, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([
            ("max_rss_bytes", Value::from(vitals.max_rss_bytes)),
            ("cpu_s", vitals.cpu_ns.map(units::seconds).into()),
            ("minor_faults", vitals.minor_faults.into()),
            ("major_faults", vitals.major_faults.into()),
            ("voluntary_switches", vitals.voluntary_switches.into()),
            ("involuntary_switches", vitals.involuntary_switches.into()),
            ("instructions", vitals.instructions.into()),
            ("branches", vitals.branches.into()),
            ("loads", vitals.loads.into()),
            ("stores", vitals.stores.into()),
        ])
    }
}

fn totals(report: &Report) -> impl Serialize {
    #[derive(Serialize)]
    struct Totals {
        #[serde(flatten)]
        measures: Measures,
        threads_created: u64,
        waits: Option<u64>,
        wait_s: Option<f64>,
        lifetimes: Option<Value>,
    }
    let Report { heap, mapped, activity, .. } = report;
    let measures = Measures {
        counters: CountersJson(report.recording.figures(report.scope, heap, activity)),
        peak_s: heap.seen.then(|| units::seconds(heap.peak_ns)),
        io: activity.io.map(IoJson),
        mapped_peak_bytes: mapped.seen.then_some(mapped.totals.peak_bytes),
        vitals: activity.vitals,
        memory: PeakJson::new(report.memory.peak.as_ref()),
    };
    let (waits, wait_ns) = activity.waits().unzip();
    Totals {
        measures,
        threads_created: activity.threads_created,
        waits,
        wait_s: wait_ns.map(units::seconds),
        lifetimes: report.lifetimes.as_ref().filter(|_| heap.seen).map(|all| lifetimes(&all.of_all())),
    }
}

fn process<'a>(report: &Report<'a>, activity: &ProcessActivity) -> impl Serialize + use<'a> {
    #[derive(Serialize)]
    struct Process<'a> {
        id: u32,
        parent_id: Option<u32>,
        pid: u32,
        parent: Option<u32>,
        host: &'a str,
        command: &'a [String],
        labels: Labels,
        start_s: f64,
        end_s: Option<f64>,
        exit: ExitJson,
        replaced_by_exec: bool,
        oom_killed: Option<bool>,
        #[serde(flatten)]
        measures: Measures,
    }
    let (recording, id) = (report.recording, activity.id);
    let (info, heap) = (recording.process(id), report.heap.of(id));
    let counters = |usage: Option<&ProcessUsage>| usage.and_then(|usage| usage.counters);
    Process {
        id: id.0,
        parent_id: info.parent.map(|ProcessId(id)| id),
        pid: info.pid,
        parent: info.parent.map(|parent| recording.process(parent).pid),
        host: &info.host,
        command: &info.command,
        labels: recording.labels_of(id),
        start_s: units::seconds(info.start_ns),
        end_s: info.end_ns.filter(|_| !info.exit.was_running()).map(units::seconds),
        exit: ExitJson(info.exit),
        replaced_by_exec: info.exit == Exit::Exec,
        oom_killed: recording.oom_killed(id),
        measures: Measures {
            counters: CountersJson(report.heap.process_figures(activity)),
            peak_s: counters(heap).and(heap).map(|heap| units::seconds(heap.peak_ns)),
            io: activity.io.map(IoJson),
            mapped_peak_bytes: counters(report.mapped.of(id)).map(|mapped| mapped.peak_bytes),
            vitals: activity.vitals,
            memory: PeakJson::new(report.memory.of(id)),
        },
    }
}

fn thread(recording: &Recording, activity: &ThreadActivity) -> Value {
    let info = recording.thread(activity.id);
    let process = recording.process(info.process);
    let former =
        info.former_names.iter().map(|(name, ns)| json!({"name": name, "until_s": units::seconds(*ns)}));
    json!({
        "process_id": info.process.0,
        "pid": process.pid,
        "tid": info.tid,
        "name": info.name,
        "former_names": former.collect::<Value>(),
        "start_s": units::seconds(info.start_ns),
        "end_s": info.end_ns.map(units::seconds),
        "allocations": process.heap_seen.then_some(activity.allocations),
        "frees": activity.frees,
        "allocated_bytes": process.heap_seen.then_some(activity.allocated_bytes),
        "io": activity.io.map(IoJson),
        "cpu_s": activity.cpu_ns.map(units::seconds),
        "waits": activity.waits,
        "wait_s": activity.wait_ns.map(units::seconds),
    })
}

fn endpoints(report: &Report, key: &str, kinds: &[IoKind]) -> impl Iterator<Item = Value> {
    report.endpoints(kinds).map(move |(name, moved)| traffic(key, name, moved))
}

/// The four counters, and one more key.
fn traffic(key: &str, value: impl Serialize, traffic: Traffic) -> Value {
    json!({
        key: value,
        "read": traffic.read,
        "written": traffic.written,
        "read_calls": traffic.read_calls,
        "write_calls": traffic.write_calls,
    })
}

#[derive(Serialize)]
struct Moment {
    t: f64,
    live_bytes: Option<u64>,
    max_live_bytes: Option<u64>,
    allocations: Option<u64>,
    allocated_bytes: Option<u64>,
    mapped_bytes: Option<u64>,
    rss_bytes: Option<u64>,
    memory_bytes: Option<u64>,
    memory: Option<PartsJson>,
    cpu_s: Option<f64>,
    io: Option<IoJson>,
}

impl Moment {
    fn new(report: &Report, point: &Point, parts: Option<Parts>) -> Self {
        let heap = |value| report.heap.seen.then_some(value);
        Self {
            t: units::seconds(point.end_ns),
            live_bytes: heap(point.live_bytes),
            max_live_bytes: heap(point.max_live_bytes),
            allocations: heap(point.allocations),
            allocated_bytes: heap(point.allocated_bytes),
            mapped_bytes: report.mapped.seen.then_some(point.mapped_bytes),
            rss_bytes: point.rss_bytes,
            memory_bytes: parts.map(|parts| parts.total()),
            memory: parts.map(PartsJson),
            cpu_s: report.activity.vitals.cpu_ns.map(|_| units::seconds(point.cpu_ns)),
            io: report.activity.io.map(|_| IoJson(point.io)),
        }
    }
}
