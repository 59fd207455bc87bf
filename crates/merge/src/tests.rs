use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use heaplapse_analysis::diff::{Diff, Sides};
use heaplapse_analysis::testing::Builder;
use heaplapse_analysis::{Counters, Memory, Recording, Scope};
use heaplapse_format::extras::{Counted, Counting, Extra, Language, Last, Max, ModuleLanguage, Sum, Time};
use heaplapse_format::index::Store;
use heaplapse_format::{
    Exit, IoKind, Mode, ModuleId, ProcessId, Record, StackId, Writer, extra_kind, read_summary,
    read_summary_with_extras,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::folder::Watch;
use crate::join::Plan;

const MS: u64 = 1_000_000;
const SITES: [&str; 3] = ["a@app.c:1 < main@app.c:9", "b@app.c:2 < main@app.c:9", "c@app.c:3"];

fn rank(rank: u64, start_ms: u64) -> Builder {
    let mut run = Builder::new("app");
    run.header.id = u128::from(rank) + 1;
    run.header.start_unix_ns += start_ms * MS;
    run.header.labels = [("job".into(), "7".into()), ("rank".into(), rank.to_string())].into();
    run
}

/// A run that leaks `bytes` in its first interval, and lasts for three.
fn leaker(number: u64, start_ms: u64, bytes: u64) -> Builder {
    let mut run = rank(number, start_ms);
    let site = run.stack(SITES[0]);
    run.alloc(Builder::MAIN, site, 1, bytes).tick().tick().tick();
    run
}

fn save_unfinished(run: Builder, path: &Path) {
    let (header, mut records) = run.records();
    records.retain(|record| !matches!(record, Record::End(_) | Record::ProcessEnd(_)));
    fs::write(path, heaplapse_format::to_bytes(&header, records).unwrap()).unwrap();
}

struct Job(tempfile::TempDir);

impl Job {
    fn of(runs: impl IntoIterator<Item = Builder>) -> Self {
        let job = Self(tempfile::tempdir().unwrap());
        runs.into_iter().enumerate().for_each(|(at, run)| run.save(&job.path(&format!("{at}.lapse"))));
        job
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn merge(&self, inputs: &[&str], output: &str) -> Recording {
        let plan = Plan::new(&inputs.iter().map(|name| self.path(name)).collect::<Vec<_>>()).unwrap();
        plan.write(&mut File::create(self.path(output)).unwrap(), &|_| false).unwrap();
        Recording::open(&self.path(output)).unwrap()
    }

    fn merged(&self) -> Recording {
        self.merge(&[""], "merged")
    }
}

fn totals(recording: &Recording) -> Counters {
    recording.usage(&Scope::default(), Memory::Heap).unwrap().totals
}

fn live(recording: &Recording) -> Vec<u64> {
    recording.timeline(&Scope::default(), 1000).unwrap().iter().map(|point| point.live_bytes).collect()
}

fn warning_kinds(recording: &Recording) -> Vec<String> {
    recording.warnings().into_iter().map(|warning| warning.kind).collect()
}

/// Without `live_bytes`, which depends on who else is still running.
fn sites(recording: &Recording, scope: &Scope, memory: Memory) -> Vec<(String, Counters)> {
    let name = |stack| recording.frames(stack).map(|frame| frame.name().into_owned()).collect();
    let sites = recording.usage(scope, memory).unwrap().sites.into_iter();
    let mut sites: Vec<(String, _)> =
        sites.map(|site| (name(site.stack), Counters { live_bytes: 0, ..site.counters })).collect();
    sites.sort_by(|a, b| a.0.cmp(&b.0));
    sites
}

#[test]
fn runs_line_up_by_wall_clock() {
    let merged = Job::of([leaker(0, 0, 1), leaker(1, 110, 10), leaker(2, 690, 100)]).merged();
    assert_eq!(live(&merged), [1, 11, 10, 10, 0, 0, 0, 100, 100, 100]);
    assert_eq!(merged.header().labels, [("job".into(), "7".into())].into());
    let pids_and_ranks = merged.processes().iter().map(|process| (process.pid, &*process.labels["rank"]));
    assert_eq!(pids_and_ranks.collect::<Vec<_>>(), [(100, "0"), (100, "1"), (100, "2")]);
    assert!(merged.complete() && merged.warnings().is_empty() && merged.exit() == Exit::Code(0));
}

#[test]
fn a_site_is_matched_by_build_id_and_takes_the_best_names() {
    let job = Job::of([leaker(1, 100, 10)]);
    let (header, mut records) = leaker(0, 0, 1).records();
    for record in &mut records {
        match record {
            Record::Module(module) => module.path = "/elsewhere/app".into(),
            Record::Names(names) => (names.symbols[0].file, names.symbols[0].line) = (None, None),
            _ => {}
        }
    }
    fs::write(job.path("stripped.lapse"), heaplapse_format::to_bytes(&header, records).unwrap()).unwrap();
    let merged = job.merged();
    let sites = merged.usage(&Scope::default(), Memory::Heap).unwrap().sites;
    assert_eq!((sites.len(), sites[0].counters.leaked_bytes), (1, 11));
    assert_eq!(merged.frames(sites[0].stack).next().unwrap().line, Some(1));
}

#[test]
fn a_recording_counts_once_however_it_comes_again() {
    let job = Job::of([leaker(0, 0, 1), leaker(1, 0, 10), leaker(2, 0, 100)]);
    fs::copy(job.path("0.lapse"), job.path("copy.lapse")).unwrap();
    save_unfinished(leaker(1, 0, 10), &job.path("early-copy.lapse"));
    job.merge(&["0.lapse", "1.lapse"], "01");
    job.merge(&["1.lapse", "2.lapse"], "12");
    for inputs in [&["", "", "2.lapse"][..], &["01", ""], &["01", "1.lapse", "2.lapse"], &["01", "12", ""]] {
        let merged = job.merge(inputs, "merged");
        assert_eq!((totals(&merged).leaked_bytes, merged.warnings().len()), (111, 0), "{inputs:?}");
    }
    let overlapping = job.merge(&["01", "12"], "merged");
    assert_eq!((totals(&overlapping).allocations, warning_kinds(&overlapping)), (2, vec!["skipped".into()]));
}

#[test]
fn a_run_that_was_cut_short_counts_until_its_last_interval() {
    let job = Job::of([leaker(0, 0, 1)]);
    save_unfinished(leaker(1, 0, 10), &job.path("cut.lapse"));
    let merged = job.merged();
    assert_eq!((totals(&merged).allocated_bytes, live(&merged)), (11, vec![1, 1, 1]));
    assert!(merged.warnings()[0].message.contains("cut.lapse"));
    assert_eq!((warning_kinds(&merged), merged.exit()), (vec!["damaged".into()], Exit::Unknown));
}

#[test]
fn a_process_that_outlived_its_recording_has_not_exited_however_often_it_is_merged() {
    let mut running = leaker(0, 0, 1 << 20);
    running.exit(Builder::MAIN, Exit::StillRunning);
    let job = Job::of([running, leaker(2, 900, 0)]);
    save_unfinished(leaker(1, 0, 1 << 20), &job.path("cut.lapse"));
    for merged in [job.merged(), job.merge(&["merged"], "again")] {
        let unwatched = merged.processes().iter().filter(|process| process.exit == Exit::Unwatched);
        assert_eq!((unwatched.count(), live(&merged).last()), (2, Some(&0)));
    }
}

#[test]
fn a_merge_that_lacks_a_part_is_not_whole_to_any_reader() {
    let job = Job::of([leaker(0, 0, 1)]);
    save_unfinished(leaker(1, 0, 10), &job.path("cut"));
    fs::write(job.path("junk"), "junk").unwrap();
    let whole = job.merge(&["0.lapse"], "whole");
    assert!(whole.is_whole() && read_summary(&job.path("whole")).unwrap().is_whole());
    for (inputs, name) in [(&["0.lapse", "cut"][..], "a"), (&["0.lapse", "junk"], "b"), (&["a"], "c")] {
        let merged = job.merge(inputs, name);
        assert!(merged.complete() && !merged.is_whole(), "{inputs:?}");
        assert!(!read_summary(&job.path(name)).unwrap().is_whole(), "{inputs:?}");
        let all = Scope::default();
        let diff = Diff::new(Sides { old: &whole, new: &merged }, Sides { old: &all, new: &all }).unwrap();
        assert!(diff.check(&"allocations>+5".parse().unwrap()).is_err(), "{inputs:?}");
    }
}

#[test]
fn what_one_input_left_out_is_said() {
    let mut full = leaker(0, 0, 1);
    full.read(Builder::MAIN, IoKind::File, "in", 1, 5);
    let mut light = rank(1, 0);
    (light.header.mode, light.header.measured.io) = (Mode::Counts, false);
    let site = light.stack(SITES[0]);
    light.alloc(Builder::MAIN, site, 1, 10);
    let merged = Job::of([full, light]).merged();
    assert_eq!(totals(&merged).leaked_bytes, 11);
    assert_eq!(merged.activity(&Scope::default()).unwrap().io, None);
    assert_eq!(warning_kinds(&merged), ["mixed", "mixed"]);
}

#[test]
fn a_watched_folder_shows_new_and_growing_files() {
    let job = Job::of([]);
    let mut watch = Watch::start(&job.path("")).unwrap();
    let mut shown = Recording::open(&watch.path()).unwrap();
    assert!(shown.processes().is_empty());
    let mut wait_for = |bytes: u64, complete: bool| {
        let start = Instant::now();
        while (totals(&shown).leaked_bytes, shown.complete()) != (bytes, complete) {
            assert!(start.elapsed() < Duration::from_secs(60), "never saw {bytes} bytes");
            // A file may be caught half written.
            let _ = watch.update(&mut shown, |path| Ok(Recording::open(path)?));
            std::thread::sleep(Duration::from_millis(20));
        }
    };
    save_unfinished(leaker(1, 500, 10), &job.path("late.lapse"));
    wait_for(10, false);
    leaker(0, 0, 1).save(&job.path("early.lapse"));
    wait_for(11, false);
    leaker(1, 500, 100).save(&job.path("late.lapse"));
    wait_for(101, true);
}

#[test]
fn only_a_merge_or_a_recording_that_is_wholly_held_may_be_replaced() {
    let mut slow = leaker(2, 0, 1);
    slow.header.interval_ns *= 2;
    let job = Job::of([leaker(0, 0, 1), leaker(1, 0, 1), slow]);
    save_unfinished(leaker(0, 0, 1), &job.path("early"));
    job.merge(&["0.lapse"], "of-0");
    job.merge(&["early"], "of-early");
    fs::write(job.path("notes"), "text").unwrap();
    fs::write(job.path("newer"), b"\x89LAPSE\r\n\x63").unwrap();
    fs::hard_link(job.path("0.lapse"), job.path("hard")).unwrap();
    std::os::unix::fs::symlink("0.lapse", job.path("soft")).unwrap();
    for (inputs, output, is_allowed) in [
        ("1.lapse", "absent", true),
        ("1.lapse", "notes", true),
        ("1.lapse", "of-0", true),
        ("0.lapse 1.lapse", "0.lapse", true),
        ("0.lapse 1.lapse", "soft", true),
        ("of-0", "0.lapse", true),
        ("1.lapse", "0.lapse", false),
        ("1.lapse", "hard", false),
        ("1.lapse", "soft", false),
        ("1.lapse", "newer", false),
        ("early", "0.lapse", false),
        ("early", "early", false),
        ("of-early", "0.lapse", false),
        ("0.lapse 2.lapse", "0.lapse", false),
    ] {
        let plan = Plan::new(&inputs.split(' ').map(|name| job.path(name)).collect::<Vec<_>>()).unwrap();
        assert_eq!(plan.check_output(&job.path(output)).is_ok(), is_allowed, "{inputs} -o {output}");
    }
}

#[test]
fn bytes_after_an_inputs_end_are_damage() {
    let job = Job::of([leaker(0, 0, 1)]);
    fs::write(job.path("0.lapse"), fs::read(job.path("0.lapse")).unwrap().repeat(2)).unwrap();
    assert_eq!(warning_kinds(&job.merged()), ["damaged"]);
}

#[test]
fn a_chunk_that_cannot_be_merged_is_told_of() {
    let (job, (header, _)) = (Job::of([]), rank(0, 0).records());
    let mut bytes = heaplapse_format::to_bytes(&header, []).unwrap();
    let (seal, offset) = (&bytes[bytes.len() - 4..], bytes.len() as u64);
    let checksum = crc32fast::hash(&[seal, &offset.to_le_bytes(), b"?\0"].concat());
    bytes.extend(b"?\0".iter().chain(&checksum.to_le_bytes()));
    fs::write(job.path("later.lapse"), bytes).unwrap();
    let warning = job.merged().warnings().remove(0);
    assert!(
        warning.kind == "mixed" && warning.message.contains("later.lapse has data from a newer"),
        "{warning:?}"
    );
}

/// Writes after each record the extras that `after` gives for it.
fn save_with(run: Builder, path: &Path, mut after: impl FnMut(&Record) -> Vec<Extra>) {
    let (header, records) = run.records();
    let mut writer = Writer::new(File::create(path).unwrap(), &header).unwrap();
    for record in records {
        let extras = after(&record);
        writer.add(record).unwrap();
        extras.into_iter().for_each(|extra| writer.add_extra(extra).unwrap());
    }
}

fn store(path: &Path) -> Store {
    let mut store = Store::open(path).unwrap();
    store.load(&mut |_| {}, &mut |_, _| {}).unwrap();
    store
}

#[test]
fn extras_of_kinds_that_merge_never_heard_of_get_its_ids_and_times() {
    extra_kind! { struct Event = 1001 in Definitions { process: ProcessId, at: Time, stack: StackId } }
    extra_kind! { struct Gauge = 1002 in Intervals { process: ProcessId, ticks: Sum, level: Last } }

    // The second has half the interval, and starts 200 ms later.
    let mut late = rank(1, 200);
    late.header.interval_ns /= 2;
    let site = late.stack("/usr/lib/other.so!c@other.c:3");
    (0..4).for_each(|_| _ = late.alloc(Builder::MAIN, site, 1, 1).tick());
    let job = Job::of([leaker(0, 0, 1)]);
    save_with(late, &job.path("late.lapse"), |record| match record {
        Record::Stack(_) => vec![Event::new(ProcessId(0), Time(7), site).into()],
        Record::Interval(done) if done.index < 3 => {
            vec![Gauge::new(ProcessId(0), Sum(1), Last(done.index + 1)).into()]
        }
        _ => Vec::new(),
    });
    let (merged, store) = (job.merged(), store(&job.path("merged")));
    let event: Event = store.extras().all().next().unwrap();
    assert_eq!((event.process, event.at), (ProcessId(1), Time(200 * MS + 7)));
    assert_eq!(merged.frames(event.stack).next().unwrap().function, Some("c"));
    let gauge = |ticks, level| vec![Gauge::new(ProcessId(1), Sum(ticks), Last(level))];
    assert_eq!(store.series::<Gauge>(&[0, 2, 3, 4]).unwrap(), [vec![], gauge(1, 1), gauge(2, 3)]);
}

#[test]
fn frames_of_a_language_match_by_name_whatever_their_addresses() {
    let job = Job::of([]);
    for (number, order) in [(0, [0, 2]), (1, [2, 1])] {
        let mut run = rank(number, 0);
        for site in order {
            let stack = run.stack(SITES[site]);
            run.alloc(Builder::MAIN, stack, 1, 10u64.pow(site as u32));
        }
        save_with(run, &job.path(&format!("{number}.lapse")), |record| match record {
            Record::Module(_) => vec![ModuleLanguage::new(ModuleId(0), Language::Python).into()],
            _ => Vec::new(),
        });
    }
    for merged in [job.merged(), job.merge(&["merged"], "again")] {
        let sites = sites(&merged, &Scope::default(), Memory::Heap);
        let leaks: Vec<_> = sites.iter().map(|(name, counters)| (&**name, counters.leaked_bytes)).collect();
        assert_eq!((leaks, merged.warnings()), (vec![("amain", 1), ("bmain", 10), ("c", 200)], vec![]));
    }
    assert_eq!(store(&job.path("again")).extras().all::<ModuleLanguage>().count(), 1);
}

#[test]
fn what_only_some_inputs_counted_is_said() {
    let counted = |found, partly| Counted::new(Counting::PythonObjects, Max(found), Max(partly));
    let job = Job::of([leaker(0, 0, 1)]);
    for (number, name, found) in [(1, "sought", false), (2, "found", true)] {
        save_with(leaker(number, 0, 1), &job.path(name), |record| match record {
            Record::Process(_) => vec![counted(found, false).into()],
            _ => Vec::new(),
        });
    }
    for (inputs, output, expected, warnings) in [
        (["sought", "found"], "a", counted(true, false), 0),
        (["0.lapse", "sought"], "b", counted(false, true), 0),
        (["b", "found"], "c", counted(true, true), 1),
    ] {
        assert_eq!(warning_kinds(&job.merge(&inputs, output)), vec!["mixed"; warnings]);
        let (_, extras) = read_summary_with_extras(&job.path(output)).unwrap();
        assert_eq!(extras.all::<Counted>().collect::<Vec<_>>(), [expected]);
    }
}

/// An interval in ms, a start in ms, and steps: a site, a size, and what to do.
type Script = (u64, u64, Vec<(usize, u64, u8)>);

fn play(number: u64, (interval_ms, start_ms, steps): &Script) -> Builder {
    let mut run = rank(number, *start_ms);
    run.header.interval_ns = interval_ms * MS;
    let sites = SITES.map(|site| run.stack(site));
    let threads = [Builder::MAIN, run.spawn("child", |_| {})];
    let (mut blocks, mut maps) = (Vec::new(), Vec::new());
    for &(site, size, action) in steps {
        let (thread, site) = (threads[size as usize % 2], sites[site]);
        match action {
            0..3 => {
                blocks.push((thread, site, size));
                run.alloc(thread, site, 1, size)
            }
            3..5 if !blocks.is_empty() => {
                let (thread, site, size) = blocks.swap_remove(size as usize % blocks.len());
                run.free(thread, site, 1, size)
            }
            5 => {
                maps.push((thread, site, size));
                run.map(thread, site, size).write(thread, IoKind::Pipe, "pipe", 1, size).cpu(thread, size)
            }
            6 => match maps.pop() {
                Some((thread, site, size)) => run.unmap(thread, site, size),
                None => run.churn(thread, site, 2, size),
            },
            _ => run.tick(),
        };
    }
    run.tick();
    run
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

    /// Some jobs are large enough to be merged in rounds.
    #[test]
    fn each_rank_reads_as_it_did_alone(scripts in prop::collection::vec((
        prop::sample::select(vec![10u64, 30, 100]),
        0u64..500,
        prop::collection::vec((0..SITES.len(), 1u64..1000, 0u8..9), 0..60),
    ), 1..40)) {
        let merged = Job::of((0..).zip(&scripts).map(|(number, script)| play(number, script))).merged();
        let (all, mut allocations) = (Scope::default(), 0);
        for (number, script) in (0u64..).zip(&scripts) {
            let alone = play(number, script).build();
            let own = Scope { labels: [("rank".into(), number.to_string())].into(), ..Scope::default() };
            for memory in [Memory::Heap, Memory::Mapped] {
                prop_assert_eq!(sites(&merged, &own, memory), sites(&alone, &all, memory));
            }
            let (together, apart) = (merged.activity(&own).unwrap(), alone.activity(&all).unwrap());
            prop_assert_eq!((together.io, together.vitals), (apart.io, apart.vitals));
            prop_assert_eq!(merged.histogram(&own).unwrap(), alone.histogram(&all).unwrap());
            allocations += totals(&alone).allocations;
        }
        prop_assert_eq!(totals(&merged).allocations, allocations);
        prop_assert!(sites(&merged, &all, Memory::Heap).len() <= SITES.len());
    }
}
