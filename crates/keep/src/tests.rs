//! A made-up server is written with and without thinning, and the two files must give the same answers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::rc::Rc;
use std::time::Duration;

use heaplapse_analysis::findings::{Kind as FindingKind, Suppressions};
use heaplapse_analysis::testing::Builder;
use heaplapse_analysis::{Folding, Memory, Recording, Scope};
use heaplapse_format::extras::{
    Cut, Extra, Last, Mark, Max, MaxMemory, Part, Parts, ProcessMemory, Sum, Time,
};
use heaplapse_format::*;

use crate::renumber::Numbering;
use crate::{Home, Keeper};

const INTERVAL_NS: u64 = 100_000_000;
/// In intervals.
const HOUR: u64 = 5;
const DAY: u64 = 24 * HOUR;

type Run = (Header, Vec<Item>);

extra_kind! {
    /// A kind that thinning knows nothing of.
    struct Gauge = 1_000 in Intervals {
        process: ProcessId,
        calls: Sum,
        level: Last,
        high: Max,
    }
}

#[derive(Clone, Default)]
struct Bytes {
    all: Rc<RefCell<Vec<u8>>>,
    position: usize,
    room: Option<usize>,
}

impl Write for Bytes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.room.is_some_and(|room| self.all.borrow().len() + bytes.len() > room) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.all.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.all.borrow()[self.position..]).read(buffer).inspect(|length| self.position += length)
    }
}

#[derive(Default)]
struct Disk {
    file: Bytes,
    draft: Bytes,
    room_for_drafts: Option<usize>,
}

impl Home for Disk {
    fn read(&mut self) -> io::Result<Box<dyn Read>> {
        Ok(Box::new(self.file.clone()))
    }

    fn begin_draft(&mut self) -> io::Result<Box<dyn Write>> {
        self.draft = Bytes { room: self.room_for_drafts, ..Bytes::default() };
        Ok(Box::new(self.draft.clone()))
    }

    fn adopt_draft(&mut self) -> io::Result<()> {
        self.file = std::mem::take(&mut self.draft);
        Ok(())
    }

    fn discard_draft(&mut self) {}
}

/// A server with a slow leak, a thread for each request, children that come and go, and a file for each. Its peaks
/// are in its first day.
fn server(intervals: u64) -> Run {
    let (mut run, mut random, main) = (Builder::new("server"), fastrand::Rng::with_seed(7), Builder::MAIN);
    let [leak, cache, request, job, spike] = ["leak", "cache", "request", "job", "spike"]
        .map(|name| run.stack(&format!("{name}@app.c:1 < main@app.c:9")));
    let mut extras: BTreeMap<u64, Vec<Extra>> = BTreeMap::new();
    let (mut requests, mut children) = (Vec::new(), Vec::new());
    let heap = |kib: u64| Parts::from_fn(|part| if part == Part::Heap { kib << 10 } else { 0 });
    for index in 0..intervals {
        let (now_ns, extras) = (run.now_ns(), extras.entry(index).or_default());
        run.alloc(main, leak, 1, 64)
            .churn(main, cache, random.u64(1..50), 100)
            .rss(main, (1 << 20) + 64 * index);
        let brief = heap(if index == 70 { 90_000 } else { 1_000 + random.u64(..2_000) });
        extras.push(ProcessMemory::at(ProcessId(0), heap(1_000), Some(brief)).into());
        for _ in 0..2 {
            let thread = run.thread(main, "request");
            run.alloc(thread, request, 1, 500).cpu(thread, 1_000);
            run.write(thread, IoKind::File, &format!("/tmp/{}", index / 4), 1, 10);
            run.record(Record::ThreadEnd(ThreadEnd { thread, end_ns: now_ns + 10 }));
            requests.push(thread);
            // Some blocks are freed long after their threads were merged.
            if requests.len() > 150 {
                run.free(requests.swap_remove(random.usize(..150)), request, 1, 500);
            }
        }
        let (child, bytes) =
            (run.spawn("helper", |_| {}), if (41..44).contains(&index) { 9 << 20 } else { 1 << 20 });
        let process = run.process_of(child);
        run.alloc(child, job, 1, bytes).map(child, job, bytes).rss(child, bytes).cpu(child, 500);
        extras.push(Gauge::new(process, Sum(3), Last(index), Max(index)).into());
        extras.push(ProcessMemory::at(process, heap(bytes >> 10), Some(heap(bytes >> 9))).into());
        children.push(child);
        if children.len() > 3 {
            let child = children.remove(0);
            extras.push(ProcessMemory::at(run.process_of(child), heap(0), Some(heap(1_024))).into());
            run.exit(child, Exit::Code(0));
        }
        // Each request is marked, and ends its interval a little early.
        let planned = Time(now_ns + INTERVAL_NS);
        if index % 3 != 2 {
            extras.push(Cut::new(Time(planned.0 - 1_000), planned).into());
            extras.push(
                Mark::new(Time(planned.0 - 1_000), format!("request {index}"), Some(ProcessId(0))).into(),
            );
        }
        match index {
            21 => _ = run.churn(main, spike, 1, 20 << 20),
            57 => extras.push(Mark::new(Time(now_ns), "deploy".into(), None).into()),
            _ => {}
        }
        run.tick();
    }
    let (header, records) = run.records();
    let (mut items, mut ends) = (vec![Item::Extra(MaxMemory::new(Max(1), Max(false)).into())], Vec::new());
    for record in records {
        match record {
            // As from a collector, they follow their interval.
            Record::ProcessEnd(_) => ends.push(Item::Record(record)),
            Record::Interval(Interval { index, .. }) => {
                items.extend(extras.remove(&index).unwrap().into_iter().map(Item::Extra));
                items.push(Item::Record(record));
                items.append(&mut ends);
            }
            Record::End(_) => items.extend(ends.drain(..).chain([Item::Record(record)])),
            _ => items.push(Item::Record(record)),
        }
    }
    (header, items)
}

fn plain((header, items): Run) -> Recording {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, &header).unwrap();
    for item in items {
        match item {
            Item::Record(record) => writer.add(record).unwrap(),
            Item::Extra(extra) => writer.add_extra(extra).unwrap(),
            other => panic!("{other:?}"),
        }
    }
    Recording::from_bytes(bytes).unwrap()
}

/// The ids that a keeper has dealt out.
#[derive(Default)]
struct Dealt(Vec<ThreadId>);

impl Numbering for Dealt {
    fn process(&mut self, id: ProcessId) -> Option<ProcessId> {
        Some(id)
    }

    fn thread(&mut self, id: ThreadId) -> Option<ThreadId> {
        Some(self.0[id.index()])
    }

    fn endpoint(&mut self, id: EndpointId) -> Option<EndpointId> {
        Some(id)
    }
}

/// Keeps an hour. `watch` sees each step of thinning, with the next interval's index.
fn thinned(
    (header, items): Run,
    mut watch: impl FnMut(u64, io::Result<()>, &mut Keeper, &mut Disk),
) -> Recording {
    let (mut items, mut disk, mut dealt) = (items.into_iter(), Disk::default(), Dealt::default());
    let keep = Duration::from_nanos(HOUR * INTERVAL_NS);
    let mut keeper = Keeper::new(Box::new(disk.file.clone()), &header, keep).unwrap();
    loop {
        let record = match items.next().unwrap() {
            Item::Extra(extra) => {
                keeper.add_extra(dealt.extra(extra).unwrap()).unwrap();
                continue;
            }
            Item::Record(record) => record,
            other => panic!("{other:?}"),
        };
        match record {
            Record::Process(process) => _ = keeper.begin_process(process).unwrap(),
            Record::Thread(thread) => dealt.0.push(keeper.begin_thread(thread).unwrap()),
            Record::ThreadEnd(end) => {
                keeper
                    .add(Record::ThreadEnd(ThreadEnd { thread: dealt.0[end.thread.index()], ..end }))
                    .unwrap();
            }
            Record::Interval(mut interval) => {
                if interval.index % 15 == 0 {
                    keeper.flush().unwrap();
                }
                let stepped = keeper.thin(&mut disk, Duration::ZERO);
                watch(interval.index, stepped, &mut keeper, &mut disk);
                dealt.interval(&mut interval);
                keeper.add(Record::Interval(interval)).unwrap();
            }
            Record::End(end) => {
                keeper.finish(end).unwrap();
                return Recording::from_bytes(disk.file.all.take()).unwrap();
            }
            other => keeper.add(other).unwrap(),
        }
    }
}

fn between(from: u64, to: u64) -> Scope {
    Scope { from_ns: Some(from), to_ns: Some(to), ..Scope::default() }
}

/// All that thinning must leave as it is, in a scope whose ends it has kept.
fn exact_figures(recording: &Recording, scope: &Scope) -> impl PartialEq + std::fmt::Debug + use<> {
    let memories = [Memory::Heap, Memory::Mapped].map(|memory| {
        let usage = recording.usage(scope, memory).unwrap();
        let counters = |site: &heaplapse_analysis::Site| {
            let counters = site.counters;
            (
                site.stack,
                [
                    counters.allocations,
                    counters.frees,
                    counters.allocated_bytes,
                    counters.live_bytes,
                    counters.leaked_bytes,
                ],
            )
        };
        usage
            .sites
            .iter()
            .map(counters)
            .filter(|(_, counters)| *counters != [0; 5])
            .collect::<BTreeMap<_, _>>()
    });
    let activity = recording.activity(scope).unwrap();
    (memories, activity.io, activity.vitals.cpu_ns)
}

fn peaks(recording: &Recording) -> impl PartialEq + std::fmt::Debug + use<> {
    let all = Scope::default();
    let [heap, mapped] = [Memory::Heap, Memory::Mapped].map(|memory| recording.usage(&all, memory).unwrap());
    let first = recording.usage(&Scope { pid: Some(100), ..Scope::default() }, Memory::Heap).unwrap();
    (
        [&heap, &mapped, &first].map(|usage| (usage.totals.peak_bytes, usage.peak_ns)),
        first.sites.iter().map(|site| (site.stack, site.counters.peak_bytes)).collect::<Vec<_>>(),
        recording.activity(&all).unwrap().vitals.max_rss_bytes,
        recording.memory(&all).unwrap().peak.map(|peak| (peak.parts, peak.at_ns)).unwrap(),
    )
}

#[test]
fn a_month_is_exact_and_takes_at_most_three_times_a_day() {
    let (run, mut most) = (server(30 * DAY), [(0, 0); 2]);
    let month = thinned(run.clone(), |index, stepped, keeper, _| {
        stepped.unwrap();
        for (days, (bytes, ids)) in [1, 30].into_iter().zip(&mut most) {
            if index <= days * DAY {
                *bytes = keeper.bytes_written().max(*bytes);
                *ids = keeper.ids.len().max(*ids);
            }
        }
    });
    let [(day_bytes, day_ids), (month_bytes, month_ids)] = most;
    println!("a day: {day_bytes} bytes, {day_ids} ids; a month: {month_bytes} bytes, {month_ids} ids");
    assert!(month_bytes <= 3 * day_bytes);
    assert!(month_ids <= 3 * day_ids);

    let (plain, all) = (plain(run), Scope::default());
    assert_eq!(exact_figures(&month, &all), exact_figures(&plain, &all));
    assert_eq!(peaks(&month), peaks(&plain));
    assert_eq!(month.histogram(&all).unwrap(), plain.histogram(&all).unwrap());
    let counts = |recording: &Recording| {
        (
            recording.process_count(),
            recording.thread_count(),
            recording.activity(&all).unwrap().threads_created,
        )
    };
    assert_eq!(counts(&month), counts(&plain));
    assert!(month.processes().len() < plain.processes().len() / 5);

    assert!(month.marks().len() < plain.marks().len() / 4 && month.find_mark("deploy").unwrap().is_exact);
    for mark in month.marks().iter().filter(|mark| mark.is_exact).step_by(100) {
        let before = between(0, mark.at_ns);
        assert_eq!(exact_figures(&month, &before), exact_figures(&plain, &before), "{mark:?}");
    }

    let gauges = |recording: &Recording| {
        let rows = recording.series::<Gauge>(&[0, 30 * DAY]).unwrap().remove(0);
        rows.iter().fold([0; 3], |[calls, level, high], row| {
            [calls + row.calls.0, level + row.level.0, high.max(row.high.0)]
        })
    };
    assert_eq!(gauges(&month), gauges(&plain));

    let findings = month.findings(&all, &Folding::default(), &Suppressions::default()).unwrap();
    let is_growth = |finding: &&heaplapse_analysis::findings::Finding| finding.kind == FindingKind::Growth;
    assert!(
        findings.iter().filter(is_growth).any(|finding| finding.message.contains("leak (app.c:1)")),
        "{findings:?}"
    );
}

#[test]
fn a_scope_is_widened_to_stretches_and_then_exact() {
    let run = server(5 * DAY);
    let (kept, plain) = (thinned(run.clone(), |_, stepped, _, _| stepped.unwrap()), plain(run));
    let (mut random, end_ns) = (fastrand::Rng::with_seed(3), plain.duration_ns());
    for _ in 0..20 {
        let from = random.u64(..end_ns);
        let asked = between(from, random.u64(from + 1..=end_ns));
        let span = kept.span_ns(&asked);
        assert_eq!(
            exact_figures(&kept, &asked),
            exact_figures(&plain, &between(span.start, span.end)),
            "{span:?}"
        );
    }
    let (mark, coarse) = (kept.find_mark("deploy").unwrap(), kept.coarse().unwrap());
    assert!(mark.is_exact && kept.span_ns(&between(mark.at_ns, end_ns)).start == 57 * INTERVAL_NS);
    assert!((end_ns / 2..=end_ns - HOUR * INTERVAL_NS).contains(&coarse.until_ns), "{coarse:?}");
    assert_eq!(kept.warnings().iter().filter(|warning| warning.is(WarningKind::Coarse)).count(), 1);

    let points = |recording: &Recording, scope: &Scope| recording.timeline(scope, 1_000).unwrap();
    let recent = between(coarse.until_ns, end_ns);
    assert_eq!(points(&kept, &recent), points(&plain, &recent));
    let whole = points(&kept, &Scope::default());
    assert!(
        whole.iter().all(|point| point.allocations > 0),
        "a stretch's counts are spread over its columns"
    );
    let total = plain.usage(&Scope::default(), Memory::Heap).unwrap().totals.allocations;
    assert_eq!(whole.iter().map(|point| point.allocations).sum::<u64>(), total);
}

#[test]
fn the_file_is_whole_at_every_moment_whether_drafts_fail_or_not() {
    let (run, mut failures) = (server(2 * DAY), 0);
    let plain = plain(run.clone());
    let kept = thinned(run.clone(), |index, stepped, keeper, disk| {
        failures += u32::from(stepped.is_err());
        disk.room_for_drafts = (DAY / 2..DAY).contains(&index).then_some(500);
        if index % 7 == 1 {
            keeper.flush().unwrap();
            let so_far = Recording::from_bytes(disk.file.all.borrow().clone()).unwrap();
            let allocations = |recording: &Recording, scope| {
                recording.usage(&scope, Memory::Heap).unwrap().totals.allocations
            };
            assert_eq!(
                allocations(&so_far, Scope::default()),
                allocations(&plain, between(0, plain.boundaries().time_ns(index)))
            );
        }
    });
    assert!(failures > 0 && kept.coarse().unwrap().until_ns > DAY * INTERVAL_NS);
    assert_eq!(exact_figures(&kept, &Scope::default()), exact_figures(&plain, &Scope::default()));
}
