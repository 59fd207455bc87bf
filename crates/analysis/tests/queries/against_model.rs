//! Every query gives what the plain model does, with and without an index, whole or growing.

use std::collections::BTreeMap;
use std::io::Write;

use heaplapse_analysis::{Error, Memory, Recording, Scope};
use heaplapse_format::index::{Entry, Store};
use heaplapse_format::{Record, StackId, read_summary};

use crate::model::{Answers, Sample, answer};
use crate::runs::{self, Random, Shape};

/// The innermost frame of the first site.
const WATCHED: StackId = StackId(3);

fn check_usage(recording: &Recording, scope: &Scope, memory: Memory, model: &Answers) {
    let usage = recording.usage(scope, memory).unwrap();
    assert_eq!(usage.totals, model.totals, "{scope:?}");
    let counted = usage.sites.iter().filter(|site| site.counters != Default::default());
    assert_eq!(
        counted.map(|site| (site.stack, site.counters)).collect::<BTreeMap<_, _>>(),
        model.sites,
        "{scope:?}"
    );
    let changes = usage.sites.iter().map(|site| (site.stack, usage.change_bytes(site)));
    assert_eq!(
        changes.filter(|(_, change)| *change != 0).collect::<BTreeMap<_, _>>(),
        model.changes,
        "{scope:?}"
    );
    for process in &usage.processes {
        assert_eq!(
            process.counters.unwrap().peak_bytes,
            model.process_peaks[&process.id.index()],
            "{scope:?}"
        );
    }
}

fn check_series(recording: &Recording, scope: &Scope, columns: usize, model: &Answers) {
    let at = |ns: u64| (ns / recording.interval_ns() - model.range.start) as usize;
    let points = recording.timeline(scope, columns).unwrap();
    let line = recording.site_timeline(scope, Memory::Heap, &[WATCHED], columns).unwrap();
    assert_eq!((points.len(), line.len()), (columns.min(model.samples.len()), points.len()));
    for (point, site) in points.iter().zip(line) {
        let samples = &model.samples[at(point.start_ns)..at(point.end_ns)];
        let highest = |of: fn(&Sample) -> u64| samples.iter().map(of).max().unwrap();
        let (last, true_peak) =
            (samples[samples.len() - 1], highest(|sample| sample.highest.max(sample.true_peak)));
        let is_partial = scope.thread.is_some() || scope.filter.is_some();
        let peak = if is_partial { highest(|sample| sample.highest) } else { true_peak };
        assert_eq!(
            (point.live_bytes, point.peak_bytes, point.max_live_bytes),
            (last.live, peak, true_peak),
            "{scope:?}"
        );
        assert_eq!(point.rss_bytes, samples.iter().filter_map(|sample| sample.rss).max(), "{scope:?}");
        assert_eq!(point.allocations, samples.iter().map(|sample| sample.allocations).sum::<u64>());
        assert_eq!(point.io.total().read, samples.iter().map(|sample| sample.read).sum::<u64>());
        assert_eq!(site.live_bytes, last.watched, "{scope:?}");
        if columns >= 50 || model.samples.len() < 200 {
            assert_eq!(site.peak_bytes, highest(|sample| sample.watched), "{scope:?}");
        }
    }
    let history = recording.history(scope, Memory::Heap, columns).unwrap();
    for (time, held) in history.times_ns().iter().zip(history.sum(&[WATCHED])).skip(1) {
        assert_eq!(held, model.samples[at(*time) - 1].watched, "{scope:?}");
    }
}

fn check_steps(recording: &Recording, scope: &Scope, model: &Answers) {
    let mut levels = vec![None; model.samples.len()];
    let stepped = recording.each_step(scope, |step| {
        let at = (step.total.start_ns / recording.interval_ns() - model.range.start) as usize;
        levels[at..].fill(Some(step.total.live_bytes));
        assert_eq!(
            step.threads.iter().map(|(_, thread)| thread.allocations).sum::<u64>(),
            model.samples[at].allocations
        );
        Ok::<_, Error>(())
    });
    stepped.unwrap();
    assert_eq!(levels, model.samples.iter().map(|sample| Some(sample.live)).collect::<Vec<_>>(), "{scope:?}");
}

fn check(records: &[Record], recording: &Recording, scope: &Scope, columns: usize) -> Answers {
    check_usage(
        recording,
        scope,
        Memory::Mapped,
        &answer(records, recording, scope, Memory::Mapped, WATCHED),
    );
    let model = answer(records, recording, scope, Memory::Heap, WATCHED);
    check_usage(recording, scope, Memory::Heap, &model);
    check_series(recording, scope, columns, &model);
    let activity = recording.activity(scope).unwrap();
    assert_eq!(
        activity.threads.iter().map(|thread| thread.allocations).sum::<u64>(),
        model.totals.allocations
    );
    assert_eq!(
        activity.io.unwrap().total().read,
        model.samples.iter().map(|sample| sample.read).sum::<u64>()
    );
    assert_eq!(
        activity.vitals.max_rss_bytes,
        model.samples.iter().filter_map(|sample| sample.rss).max(),
        "{scope:?}"
    );
    if scope.filter.is_none() {
        let classes = recording.histogram(scope).unwrap().classes;
        assert_eq!(
            classes.iter().map(|class| (class.bucket, class.allocations)).collect::<BTreeMap<_, _>>(),
            model.sizes
        );
    }
    model
}

#[test]
fn short_runs_agree_with_the_model() {
    for seed in 0..60 {
        let random = &mut Random(seed);
        let shape =
            Shape { intervals: 1 + random.below(60), sites: 4, actions: 30, lifetime: 2 + random.below(20) };
        let (header, records) = runs::run(random, shape);
        let recording = Recording::from_bytes(runs::write(&header, &records, 1 + random.below(8))).unwrap();
        for turn in 0..12 {
            let scope =
                if turn == 0 { Scope::default() } else { runs::scope(random, recording.duration_ns()) };
            check_steps(
                &recording,
                &scope,
                &check(&records, &recording, &scope, 1 + random.below(20) as usize),
            );
        }
    }
}

fn roots(bytes: &[u8]) -> Vec<Entry> {
    let mut store = Store::from_bytes(bytes.to_vec()).unwrap();
    store.load(&mut drop, &mut |_, _| {}).unwrap();
    store.roots().to_vec()
}

#[test]
fn runs_with_digests_agree_with_the_model() {
    for seed in 0..3 {
        let random = &mut Random(seed);
        let (header, records) =
            runs::run(random, Shape { intervals: 2_000, sites: 4, actions: 30, lifetime: 150 });
        let bytes = runs::write(&header, &records, 7);
        assert!(roots(&bytes).iter().any(|root| !root.is_batch()));
        let recording = Recording::from_bytes(bytes).unwrap();
        for turn in 0..10 {
            let scope =
                if turn == 0 { Scope::default() } else { runs::scope(random, recording.duration_ns()) };
            check(&records, &recording, &scope, 1 + random.below(6) as usize);
        }
    }
}

#[test]
fn a_run_with_sums_by_site_agrees_with_the_model() {
    let random = &mut Random(5);
    let (header, records) =
        runs::run(random, Shape { intervals: 1_100, sites: 5_000, actions: 500, lifetime: 3_000 });
    let bytes = runs::write(&header, &records, 11);
    assert!(roots(&bytes)[0].has_sums());
    let recording = Recording::from_bytes(bytes).unwrap();
    for (from_s, to_s) in [(None, None), (Some(104), None), (Some(1), Some(107))] {
        let ns = |seconds: Option<u64>| seconds.map(|seconds| seconds * 1_000_000_000);
        check(&records, &recording, &Scope { from_ns: ns(from_s), to_ns: ns(to_s), ..Scope::default() }, 3);
    }
}

#[test]
fn a_growing_file_gives_what_a_fresh_look_does() {
    let random = &mut Random(9);
    let (header, records) =
        runs::run(random, Shape { intervals: 1_200, sites: 6, actions: 30, lifetime: 100 });
    let bytes = runs::write(&header, &records, 5);
    let scopes: Vec<_> =
        (0..5).map(|_| runs::scope(random, 60_000_000_000)).chain([Scope::default()]).collect();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let mut parts = bytes.chunks(bytes.len() / 7 + 1);
    file.write_all(parts.next().unwrap()).unwrap();
    let mut followed = Recording::open(file.path()).unwrap();
    for part in parts {
        assert!(!followed.complete() && !followed.refresh().unwrap());
        file.write_all(part).unwrap();
        assert!(followed.refresh().unwrap());
        let fresh = Recording::open(file.path()).unwrap();
        for scope in &scopes {
            let answers = |recording: &Recording| {
                let sizes = recording.site_histogram(scope, &[WATCHED]).unwrap();
                (recording.usage(scope, Memory::Heap).unwrap(), recording.timeline(scope, 3).unwrap(), sizes)
            };
            assert_eq!(answers(&followed), answers(&fresh), "{scope:?}");
        }
    }
    assert!(followed.complete());
}

#[test]
fn the_summary_equals_the_totals_of_a_whole_or_cut_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for seed in 0..30 {
        let random = &mut Random(seed);
        let (header, records) =
            runs::run(random, Shape { intervals: 40, sites: 4, actions: 30, lifetime: 6 });
        let bytes = runs::write(&header, &records, 4);
        std::fs::write(&file, &bytes[..if seed % 2 == 0 { bytes.len() } else { bytes.len() * 2 / 3 }])
            .unwrap();
        let (summary, recording) =
            (read_summary(file.path()).unwrap(), Recording::open(file.path()).unwrap());
        let totals = recording.usage(&Scope::default(), Memory::Heap).unwrap().totals;
        let activity = recording.activity(&Scope::default()).unwrap();
        assert_eq!((summary.complete, summary.duration_ns), (seed % 2 == 0, recording.duration_ns()));
        assert_eq!(
            [summary.peak_bytes, summary.allocations, summary.frees, summary.leaked_bytes, summary.temporary],
            [totals.peak_bytes, totals.allocations, totals.frees, totals.leaked_bytes, totals.temporary]
                .map(Some)
        );
        assert_eq!(
            (summary.max_rss_bytes, summary.cpu_ns),
            (activity.vitals.max_rss_bytes, activity.vitals.cpu_ns)
        );
        assert_eq!(summary.written, Some(activity.io.unwrap().total().written));
    }
}
