//! Extras come back from the stream, the index, a growing file and the summary, whoever defined their kind.

use std::collections::BTreeMap;
use std::fs::File;

use heaplapse_format::extras::*;
use heaplapse_format::index::Store;
use heaplapse_format::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

extra_kind! {
    struct Gauge = 1001 in Intervals {
        process: ProcessId,
        name: String,
        calls: Sum,
        level: Option<Last>,
        high: Max,
    }
}

extra_kind! {
    struct Rare = 1002 in Intervals { process: ProcessId, calls: Sum }
}

extra_kind! {
    struct Flag = 1003 in Definitions { at: Time, name: String }
}

extra_kind! {
    /// What a later release might make of [`Flag`].
    struct LaterFlag = 1003 in Definitions { at: Time, name: String; by: Option<ProcessId> = None }
}

const END: End = End { duration_ns: 1, exit: Exit::Code(0) };

fn start<W: std::io::Write>(out: W, processes: usize) -> Writer<W> {
    let mut writer = Writer::new(out, &Header { interval_ns: 100, ..Header::default() }).unwrap();
    (0..processes).for_each(|_| writer.add(Record::Process(Process::default())).unwrap());
    writer
}

fn interval(index: u64) -> Record {
    Record::Interval(Interval { index, ..Interval::default() })
}

fn load(mut store: Store) -> Store {
    store.load(&mut |_| {}, &mut |_, _| {}).unwrap();
    store
}

fn items(bytes: &[u8]) -> Vec<Item> {
    let mut reader = Reader::new(bytes).unwrap();
    std::iter::from_fn(|| reader.next_item()).map(Result::unwrap).collect()
}

fn gauge(process: u32, name: &str, calls: u64, level: Option<u64>) -> Gauge {
    Gauge::new(ProcessId(process), name.into(), Sum(calls), level.map(Last), Max(calls))
}

/// What the index has to give, by the plainest way.
fn folded<'a>(rows: impl Iterator<Item = &'a Gauge>) -> Vec<Gauge> {
    let mut keys = BTreeMap::new();
    for row in rows {
        let empty = gauge(row.process.0, &row.name, 0, None);
        let sum = keys.entry((row.process, &row.name)).or_insert(empty);
        sum.calls.0 += row.calls.0;
        sum.level = row.level.or(sum.level);
        sum.high = sum.high.max(row.high);
    }
    keys.into_values().collect()
}

proptest! {
    #![proptest_config(Config { cases: 6, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    /// The longer scripts have two levels of nodes.
    #[test]
    fn a_series_reads_the_same_from_the_stream_and_over_any_ranges(
        script in vec((1u64..4, vec((0u32..2, "[ab]?", 0u64..1 << 40, any::<Option<u32>>()), 0..4), proptest::bool::weighted(0.5)), 0..1500),
        mut edges in vec(0u64..3000, 2..8),
    ) {
        let (mut bytes, mut written, mut index) = (Vec::new(), Vec::new(), 0);
        let mut writer = start(&mut bytes, 2);
        for (gap, rows, flushes) in script {
            index += gap;
            let rows: Vec<_> = rows.iter().map(|row| gauge(row.0, &row.1, row.2, row.3.map(u64::from))).collect();
            rows.iter().for_each(|row| writer.add_extra(row.clone()).unwrap());
            written.extend(folded(rows.iter()).into_iter().map(|row| (index, row)));
            writer.add(interval(index)).unwrap();
            if flushes {
                writer.flush().unwrap();
            }
        }
        writer.finish(END).unwrap();

        let (mut streamed, mut waiting) = (Vec::new(), Vec::new());
        for item in items(&bytes) {
            match item {
                Item::Extra(extra) => waiting.push(Gauge::of(&extra).unwrap()),
                Item::Record(Record::Interval(interval)) => streamed.extend(waiting.drain(..).map(|row| (interval.index, row))),
                _ => {}
            }
        }
        prop_assert_eq!(&streamed, &written);

        edges.extend([0, u64::MAX]);
        edges.sort_unstable();
        let within = |part: &[u64]| folded(written.iter().filter(|(at, _)| (part[0]..part[1]).contains(at)).map(|(_, row)| row));
        let store = load(Store::from_bytes(bytes).unwrap());
        prop_assert_eq!(store.series::<Gauge>(&edges).unwrap(), edges.windows(2).map(within).collect::<Vec<_>>());
    }
}

/// Spoiling the file after it was opened shows which parts a query reads.
#[test]
fn a_long_range_is_answered_without_its_batches() {
    use std::os::unix::fs::FileExt;
    let file = tempfile::NamedTempFile::new().unwrap();
    let (mut writer, mut batches) = (start(file.as_file(), 1), Vec::new());
    for index in 0..1024 {
        writer.add_extra(gauge(0, "", 1, Some(index))).unwrap();
        if index == 300 {
            writer.add_extra(Rare::new(ProcessId(0), Sum(7))).unwrap();
        }
        batches.push(writer.bytes_written());
        writer.add(interval(index)).and_then(|()| writer.flush()).unwrap();
    }
    writer.finish(END).unwrap();
    let store = load(Store::open(file.path()).unwrap());
    batches[100..900].iter().for_each(|offset| file.as_file().write_all_at(b"?", *offset).unwrap());

    let [rows] = &store.series::<Gauge>(&[10, 1000]).unwrap()[..] else { panic!() };
    assert_eq!((rows[0].calls, rows[0].level), (Sum(990), Some(Last(999))));
    assert_eq!(store.series::<Rare>(&[0, 1024]).unwrap(), [[Rare::new(ProcessId(0), Sum(7))]]);
    assert!(store.series::<Gauge>(&[10, 501]).is_err());
}

#[test]
fn a_growing_file_gains_extras() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = start(File::create(file.path()).unwrap(), 1);
    let mut store = Store::open(file.path()).unwrap();
    for index in 0..3 {
        writer.add_extra(Flag::new(Time(index), "now".into())).unwrap();
        writer.add_extra(Rare::new(ProcessId(0), Sum(5))).unwrap();
        writer.add(interval(index)).and_then(|()| writer.flush()).unwrap();
        store = load(store);
        assert_eq!(store.extras().all::<Flag>().last().unwrap().at, Time(index));
        assert_eq!(store.series::<Rare>(&[0, 9]).unwrap()[0][0].calls, Sum(5 * (index + 1)));
    }
}

#[test]
fn a_kind_can_gain_a_field() {
    let (old, mut new) = (Flag::new(Time(1), "a".into()), LaterFlag::new(Time(2), "b".into()));
    new.by = Some(ProcessId(0));
    let mut bytes = Vec::new();
    let mut writer = start(&mut bytes, 1);
    writer.add_extra(old.clone()).and_then(|()| writer.add_extra(new.clone())).unwrap();
    writer.finish(END).unwrap();
    let store = load(Store::from_bytes(bytes).unwrap());
    assert_eq!(store.extras().all::<Flag>().collect::<Vec<_>>(), [old, Flag::new(Time(2), "b".into())]);
    assert_eq!(
        store.extras().all::<LaterFlag>().collect::<Vec<_>>(),
        [LaterFlag::new(Time(1), "a".into()), new]
    );
}

#[test]
fn what_was_counted_is_in_the_summary_of_a_finished_and_an_unfinished_file() {
    let counted = |found| Counted::new(Counting::PythonObjects, Max(found), Max(false));
    let file = tempfile::NamedTempFile::new().unwrap();
    let extras = || read_summary_with_extras(file.path()).unwrap().1;
    let mut writer = start(file.as_file(), 1);
    let nothing = extras();
    writer.add_extra(counted(false)).and_then(|()| writer.flush()).unwrap();
    let sought = extras();
    writer.add_extra(counted(true)).and_then(|()| writer.flush()).unwrap();
    let found = extras();
    writer.finish(END).unwrap();

    assert_eq!(found.all::<Counted>().collect::<Vec<_>>(), [counted(true)]);
    assert_eq!((&extras(), load(Store::open(file.path()).unwrap()).extras()), (&found, &found));
    assert_eq!(found.counted_beyond(&nothing), [Counting::PythonObjects]);
    for (one, other) in [(&found, &sought), (&sought, &nothing), (&nothing, &found)] {
        assert_eq!(one.counted_beyond(other), []);
    }
}

#[test]
fn rows_without_an_interval_are_kept_and_stray_ids_refused() {
    let mut bytes = Vec::new();
    let mut writer = start(&mut bytes, 1);
    assert!(writer.add_extra(Rare::new(ProcessId(1), Sum(1))).is_err());
    writer.add_extra(Rare::new(ProcessId(0), Sum(u64::MAX))).unwrap();
    writer.finish(End { duration_ns: 250, ..END }).unwrap();
    let store = load(Store::from_bytes(bytes).unwrap());
    assert_eq!(store.series::<Rare>(&[2, 3]).unwrap(), [[Rare::new(ProcessId(0), Sum(Value::MAX))]]);
}

#[test]
fn a_level_that_moves_slowly_takes_few_bytes() {
    let size = |has_rows: bool| {
        let mut writer = start(std::io::sink(), 4);
        for index in 0..2000 {
            for process in (0..4).filter(|_| has_rows) {
                writer.add_extra(gauge(process, "", 0, Some((1 << 30) + index * index % 61))).unwrap();
            }
            writer.add(interval(index)).unwrap();
            if index % 10 == 9 {
                writer.flush().unwrap();
            }
        }
        writer.finish(END).unwrap()
    };
    let bytes = size(true) - size(false);
    assert!(bytes < 2 * 4 * 2000, "{bytes}");
}
