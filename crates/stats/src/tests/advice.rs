//! Advice from memory, from runs that were killed, and for jobs of several tasks.

use super::*;
use crate::kills::OutOfMemory;

fn with_memory(mut runs: Runs, mib: impl Fn(u64) -> Option<u64>) -> Runs {
    (0..).zip(&mut runs.all).for_each(|(index, run)| run.max_memory_bytes = mib(index).map(|mib| mib * MIB));
    Runs::new(runs.all, Vec::new())
}

/// The first `killed` were killed at a limit of 80 MiB, and the others take 50.
fn some_killed(count: u64, killed: u64) -> Runs {
    let exit = |index| if index < killed { Exit::Signal(9) } else { Exit::Code(0) };
    let mut runs = with_memory(runs(count, |index, run| run.exit = exit(index)), |_| Some(50));
    runs.all[..killed as usize].iter_mut().for_each(|run| {
        run.out_of_memory = Some(OutOfMemory { limit_bytes: Some(80 * MIB), is_certain: true })
    });
    runs
}

/// Six jobs of four ranks on two nodes. Rank `n` takes `10 × (n + 1)` MiB.
fn jobs(adjust: impl Fn(u64, &mut Summary)) -> Runs {
    let all = runs(24, |index, run| {
        run.header.start_unix_ns = (1_800_000_000 + 60 * (index / 4)) * SECOND + index % 4;
        run.header.host = format!("node{}", index % 4 / 2);
        label(run, "rank", index % 4);
        adjust(index, run);
    });
    with_memory(all, |index| Some(10 * (index % 4 + 1)))
}

#[test]
fn advice_rests_on_memory_and_says_when_it_cannot() {
    let advice =
        |mib: fn(u64) -> Option<u64>| group(&with_memory(runs(8, |_, _| {}), mib), "")["advice"].clone();
    let new = advice(|_| Some(50));
    assert_eq!([&new["memory_bytes"], &new["tasks"]], [60 * MIB, 1]);
    assert!(!new["notes"].to_string().contains("resident"), "{new}");

    let mixed = advice(|index| (index >= 2).then_some(50));
    assert_eq!(mixed["memory_bytes"], 60 * MIB);
    assert_says(&mixed["notes"], "rests on the 6 runs that measured it");

    let old = advice(|_| None);
    assert_eq!(old["memory_bytes"], 120 * MIB);
    assert_says(&old["notes"], "rests on resident sizes");
}

#[test]
fn advice_is_above_a_limit_that_killed() {
    for (count, killed) in [(8, 2), (4, 1), (3, 3)] {
        let runs = some_killed(count, killed);
        let group = group(&runs, "");
        assert_eq!(
            [&group["advice"]["memory_bytes"], &group["advice"]["reliable"]],
            [&Value::from(96 * MIB), &false.into()]
        );
        assert_eq!(group["failed"][0]["reason"], "killed by SIGKILL, out of memory at a limit of 80.0 MiB");
        assert_says(&text(&runs, "--margin 0"), "sbatch --mem=81M");
    }
}

#[test]
fn a_kill_at_a_low_limit_does_not_weaken_advice_from_larger_runs() {
    let mut runs = some_killed(8, 2);
    runs.all[2..].iter_mut().for_each(|run| run.max_memory_bytes = Some(200 * MIB));
    let advice = &group(&runs, "")["advice"];
    assert_eq!([&advice["memory_bytes"], &advice["reliable"]], [&Value::from(240 * MIB), &true.into()]);
}

#[test]
fn the_ranks_of_a_job_are_one_run() {
    let by_id = jobs(|index, run| label(run, "mpi_job", index / 4 % 2));
    let by_step = jobs(|index, run| label(run, "step", index / 4));
    for (runs, is_by_time) in [(by_id, false), (by_step, false), (jobs(|_, _| {}), true)] {
        let group = group(&runs, "");
        let (advice, metrics) = (&group["advice"], &group["metrics"]);
        assert_eq!([&group["runs"], &metrics["allocations"]["runs"], &advice["tasks"]], [6, 6, 4]);
        assert_eq!(
            [&metrics["max_memory_bytes"]["max"], &metrics["cpu_s"]["max"]],
            [(100 * MIB) as f64, 20.0]
        );
        assert_eq!([&advice["memory_bytes"], &advice["task_memory_bytes"]], [84 * MIB, 48 * MIB]);
        assert_eq!(
            advice["sbatch"],
            "--nodes=2 --ntasks=4 --ntasks-per-node=2 --mem=84M --cpus-per-task=1 --time=00:01:00"
        );
        assert_eq!(advice["notes"].to_string().contains("by their times"), is_by_time);
    }
}

#[test]
fn a_job_fails_with_any_task_and_tasks_can_still_be_chosen() {
    let runs = jobs(|index, run| {
        label(run, "mpi_job", index / 4);
        label(run, "tasks", 8);
        run.exit = Exit::Code((index == 6).into());
    });
    let whole = group(&runs, "");
    assert_eq!(whole["failed"], serde_json::json!([{"file": "6.lapse", "reason": "exit 1"}]));
    assert_eq!([&whole["runs"], &whole["advice"]["tasks"]], [5, 8]);
    assert_says(&whole["advice"]["notes"], "Only 4 of 8 tasks were recorded");
    assert_eq!(groups(&runs, "--group-by rank").len(), 4);
    assert_eq!(group(&runs, "--where host=node0")["runs"], 12);
    assert_eq!(group(&runs, "--where mpi_job=0")["runs"], 1);
}
