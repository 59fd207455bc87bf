//! The first screen of a recording that has memory in parts.

use heaplapse_analysis::Recording;
use heaplapse_analysis::testing::Builder;
use heaplapse_format::extras::{HighWater, Part, Parts, ProcessLimit, ProcessMemory};
use heaplapse_format::{ProcessId, Record, Writer};

use super::Viewer;
use crate::Options;
use crate::theme::Theme;

const MIB: u64 = 1 << 20;
const PLAIN: Theme = Theme { colour: false, unicode: false };

/// A heap that grows by `step` bytes in each of 40 intervals, and a mapping that fills up beside it, below a limit.
fn job(step: u64) -> Recording {
    let mut run = Builder::new("job");
    let site = run.stack("load@/src/job.c:7 < main@/src/job.c:20");
    (0..40).for_each(|_| _ = run.alloc(Builder::MAIN, site, 1, step).tick());
    let (header, records) = run.records();
    let (mut bytes, mut high_water) = (Vec::new(), HighWater::default());
    let mut writer = Writer::new(&mut bytes, &header).unwrap();
    for record in records {
        if let Record::Interval(interval) = &record {
            let parts = Parts::from_fn(|part| match part {
                Part::Heap => (interval.index + 1) * step,
                Part::Mappings => interval.index.saturating_sub(19) * 10 * MIB,
                Part::Files => 50 * MIB,
                _ => 0,
            });
            let rows = [ProcessMemory::at(ProcessId(0), parts, None)];
            high_water
                .advance(&rows, &|_| 0..u64::MAX)
                .into_iter()
                .for_each(|high| writer.add_extra(high).unwrap());
            rows.into_iter().for_each(|row| writer.add_extra(row).unwrap());
            writer.add_extra(ProcessLimit::new(ProcessId(0), None, Some(512 * MIB))).unwrap();
        }
        writer.add(record).unwrap();
    }
    drop(writer);
    Recording::from_bytes(bytes).unwrap()
}

fn screen(recording: Recording, size: (u16, u16), keys: &str) -> String {
    Viewer::with(recording, Options::default(), PLAIN, size).keys(keys).screen()
}

fn has_key(screen: &str, name: &str, value: &str) -> bool {
    screen
        .lines()
        .any(|line| line.trim_end().strip_suffix(value).is_some_and(|rest| rest.trim_end().ends_with(name)))
}

#[test]
fn the_parts_and_the_limit_need_no_key() {
    let screen = screen(job(5 * MIB), (80, 24), "");
    for (name, value) in
        [("memory", "450 MiB"), ("limit", "512 MiB"), ("mappings", "200 MiB"), ("heap", "200 MiB")]
    {
        assert!(has_key(&screen, name, value), "{name}:\n{screen}");
    }
    assert!(screen.contains("mmmm") && screen.contains("512M+--------"), "{screen}");
}

#[test]
fn a_heap_that_is_a_sliver_of_memory_has_rows_of_its_own() {
    let screen = screen(job(1 << 10), (120, 40), "");
    assert!(has_key(&screen, "live heap", "40.0 KiB") && has_key(&screen, "memory", "250 MiB"), "{screen}");
}

#[test]
fn a_filter_has_no_memory_of_its_own() {
    let screen = screen(job(5 * MIB), (80, 24), "/load\n");
    assert!(has_key(&screen, "heap", "200 MiB") && !screen.contains("mappings"), "{screen}");
}

#[test]
fn every_size_of_window_can_show_it() {
    for size in [(50, 14), (69, 15), (70, 16), (200, 60)] {
        assert!(screen(job(1 << 10), size, "ll+").contains("job"));
        assert!(Viewer::new(job(5 * MIB), size).keys("lvll").screen().contains("job"));
    }
}
