//! The search for peaks of memory, against a plain pass over every interval.

use heaplapse_analysis::{Recording, Scope};
use heaplapse_format::extras::{HighWater, Part, Parts, ProcessMemory};
use heaplapse_format::{End, Exit, Header, Interval, Process, ProcessEnd, ProcessId, Record, Writer};

use crate::runs::Random;

const INTERVAL_NS: u64 = 100;
const INTERVALS: u64 = 6_000;
const PROCESSES: usize = 12;

fn heap(kib: u64) -> Parts {
    Parts::from_fn(|part| if part == Part::Heap { kib << 10 } else { 0 })
}

/// Also gives each process's highest bytes in each interval. All that are in one interval live at its middle.
fn random_run(random: &mut Random) -> (Recording, Vec<[u64; PROCESSES]>) {
    let mut bytes = Vec::new();
    let mut writer =
        Writer::new(&mut bytes, &Header { interval_ns: INTERVAL_NS, ..Header::default() }).unwrap();
    let spans = [(); PROCESSES].map(|()| {
        let first = random.below(INTERVALS);
        (first, first + random.below(INTERVALS - first))
    });
    let life =
        |id: ProcessId| spans[id.index()].0 * INTERVAL_NS + 1..(spans[id.index()].1 + 1) * INTERVAL_NS - 1;
    let ids = || (0..PROCESSES as u32).map(ProcessId);
    for id in ids() {
        writer
            .add(Record::Process(Process { pid: id.0 + 1, start_ns: life(id).start, ..Process::default() }))
            .unwrap();
    }
    let (mut high_water, mut levels, mut highs) = (HighWater::default(), [0; PROCESSES], Vec::new());
    for index in 0..INTERVALS {
        let (mut rows, mut high) = (Vec::new(), levels);
        for (id, (first, last)) in ids().zip(spans) {
            if index == first || index == last || ((first..last).contains(&index) && random.below(40) == 0) {
                let level = if index == last { 0 } else { 1 + random.below(1000) };
                let brief = (index == last || random.below(8) == 0).then(|| level + 1 + random.below(1000));
                rows.push(ProcessMemory::at(id, heap(level), brief.map(heap)));
                levels[id.index()] = level << 10;
                high[id.index()] = brief.unwrap_or(level) << 10;
            }
        }
        highs.push(high);
        high_water.advance(&rows, &life).into_iter().for_each(|row| writer.add_extra(row).unwrap());
        rows.into_iter().for_each(|row| writer.add_extra(row).unwrap());
        writer.add(Record::Interval(Interval { index, ..Interval::default() })).unwrap();
        for process in ids().filter(|id| spans[id.index()].1 == index) {
            let end =
                ProcessEnd { process, end_ns: life(process).end, exit: Exit::Code(0), max_rss_bytes: None };
            writer.add(Record::ProcessEnd(end)).unwrap();
        }
    }
    writer.finish(End { duration_ns: INTERVALS * INTERVAL_NS, exit: Exit::Code(0) }).unwrap();
    (Recording::from_bytes(bytes).unwrap(), highs)
}

#[test]
fn peaks_are_those_of_a_pass_over_every_interval() {
    let mut random = Random(15);
    let (recording, highs) = random_run(&mut random);
    assert_eq!(recording.extras().max_memory_bytes(), highs.iter().map(|high| high.iter().sum()).max());
    for round in 0..12 {
        let from = if round == 0 { 0 } else { random.below(INTERVALS) };
        let to = if round == 0 { INTERVALS } else { from + 1 + random.below(INTERVALS - from) };
        let chosen: Vec<_> =
            (0..PROCESSES as u32).map(ProcessId).filter(|_| round < 4 || random.below(2) == 0).collect();
        // The bytes, and the end of the first interval that has them.
        let peak_of = |ids: &[ProcessId]| {
            let sum = |index: u64| ids.iter().map(|id| highs[index as usize][id.index()]).sum::<u64>();
            let index = (from..to).rev().max_by_key(|&index| sum(index)).unwrap();
            (sum(index) != 0).then(|| (sum(index), (index + 1) * INTERVAL_NS))
        };
        let (from_ns, to_ns) = (Some(from * INTERVAL_NS), Some(to * INTERVAL_NS));
        let scope = Scope { from_ns, to_ns, processes: Some(chosen.clone()), ..Scope::default() };
        let footprint = recording.memory(&scope).unwrap();
        assert_eq!(footprint.peak.map(|peak| (peak.bytes(), peak.at_ns)), peak_of(&chosen), "{scope:?}");
        for &id in &chosen {
            assert_eq!(
                footprint.of(id).map(|peak| (peak.bytes(), peak.at_ns)),
                peak_of(&[id]),
                "{id:?} {scope:?}"
            );
        }
        let total = footprint.peak.map(|peak| peak.bytes());
        assert_eq!(footprint.holders.iter().map(|(_, parts)| parts.total()).reduce(|a, b| a + b), total);
        let timeline = recording.memory_timeline(&scope, 50).unwrap();
        assert_eq!(timeline.iter().map(|point| point.parts.total()).max(), total);
    }
}
