use heaplapse_format::{Exit, IoKind, ThreadId};

use super::*;
use crate::testing::Builder;

const MIB: u64 = 1 << 20;

fn task(run: &mut Builder, program: &str, labels: &str) -> ThreadId {
    let pairs = labels.split(' ').filter_map(|pair| pair.split_once('='));
    run.spawn(program, |process| {
        process.labels = pairs.map(|(key, value)| (key.into(), value.into())).collect()
    })
}

/// Without the builder's first process, which has no labels.
fn workers(recording: &Recording) -> Vec<Worker> {
    let processes = Some((1..recording.processes().len() as u32).map(ProcessId).collect());
    recording.workers(&Scope { processes, ..Scope::default() }).unwrap()
}

fn names(labels: &[&str]) -> Vec<String> {
    let mut run = Builder::new("launcher");
    for labels in labels {
        task(&mut run, "app", labels);
    }
    run.tick();
    workers(&run.build()).into_iter().map(|worker| worker.name).collect()
}

/// The ranks that stand out, where each holds so many MiB.
fn odd_ranks(held: &[u64]) -> Vec<String> {
    let mut run = Builder::new("launcher");
    let site = run.stack("main");
    for (rank, mib) in held.iter().enumerate() {
        let thread = task(&mut run, "app", &format!("rank={rank}"));
        run.alloc(thread, site, 1, mib * MIB);
    }
    let odd = workers(&run.build()).into_iter().filter(|worker| !worker.stands_out.is_empty());
    odd.map(|worker| worker.name).collect()
}

#[test]
fn names_hold_what_differs() {
    assert_eq!(names(&["job=1 rank=10", "job=1 rank=9"]), ["rank 9", "rank 10"]);
    assert_eq!(names(&["job=5 array_index=0", "job=6 array_index=1"]), ["index 0", "index 1"]);
    assert_eq!(
        names(&["step=batch", "step=0 rank=0", "step=0 rank=1"]),
        ["step 0, rank 0", "step 0, rank 1", "step batch"]
    );
    assert_eq!(names(&["launch_delay_s=1 recording=a", "launch_delay_s=2 recording=b"]), ["a", "b"]);
    assert!(names(&["rank=0", "rank=0"]).is_empty());
}

#[test]
fn only_a_worker_far_above_the_rest_stands_out() {
    assert_eq!(odd_ranks(&[10, 10, 30, 11]), ["rank 2"]);
    assert_eq!(odd_ranks(&[10, 20]), ["rank 1"]);
    assert!(odd_ranks(&[10, 12, 14, 11]).is_empty());
    assert!(odd_ranks(&[10, 20, 30, 40, 50, 60, 70]).is_empty());
}

#[test]
fn the_site_is_the_one_that_the_others_lack() {
    let mut run = Builder::new("launcher");
    let (grid, halo) = (run.stack("grid < main"), run.stack("halo < main"));
    for rank in 0..4 {
        let thread = task(&mut run, "app", &format!("rank={rank}"));
        run.alloc(thread, grid, 1, 10 * MIB).alloc(thread, halo, 1, if rank == 2 { 6 * MIB } else { 1 });
    }
    let script = task(&mut run, "bash", "step=batch");
    run.alloc(script, grid, 1, 1);
    let workers = workers(&run.build());
    let odd: Vec<_> = workers.iter().filter_map(|worker| Some((&*worker.name, worker.site?.stack))).collect();
    assert_eq!(odd, [("rank 2", halo)]);
}

#[test]
fn figures_are_those_of_a_scope_of_the_worker() {
    let mut run = Builder::new("launcher");
    let site = run.stack("main");
    let [first, second, other] = ["rank=0", "rank=0", "rank=1"].map(|labels| task(&mut run, "app", labels));
    run.alloc(first, site, 1, 500).rss(first, 70).alloc(other, site, 1, 9).cpu(other, 4).tick();
    run.alloc(second, site, 1, 300).rss(second, 20).read(second, IoKind::File, "in", 1, 33).tick();
    run.exit(first, Exit::Code(0)).tick().alloc(second, site, 1, 400).tick();
    let recording = run.build();
    for from_ns in [None, Some(250_000_000)] {
        for worker in recording.workers(&Scope { from_ns, ..Scope::default() }).unwrap() {
            let scope = Scope { from_ns, processes: Some(worker.processes.clone()), ..Scope::default() };
            let heap = recording.usage(&scope, Memory::Heap).unwrap().totals;
            let activity = recording.activity(&scope).unwrap();
            let (io, vitals) = (activity.io.unwrap().total(), activity.vitals);
            let [peak, leaked, read, written] =
                [heap.peak_bytes, heap.leaked_bytes, io.read, io.written].map(Some);
            assert_eq!(
                WorkerMetric::ALL.map(|metric| worker.value(metric)),
                [peak, leaked, vitals.max_rss_bytes, read, written, vitals.cpu_ns]
            );
        }
    }
    assert_eq!(workers(&recording)[0].value(WorkerMetric::PeakBytes), Some(800));
}
