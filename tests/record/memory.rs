//! The recorder's memory under locks and forks, and the program's where it goes away.

use super::*;

fn record_scene(scene: &str) -> Report {
    let folder = Folder::new();

    build(&folder, "memory.c", "-Wl,-z,now");
    record_unharmed(&folder, &format!("./memory {scene}"))
}

#[test]
fn all_of_the_limit_on_locked_memory_is_the_programs() {
    for scene in ["locks-first", "locks-last"] {
        let report = record_scene(scene);
        assert_eq!(counts(&report, "branch"), [8192, 8192, 0], "{scene}");
        assert_eq!(report.warnings("limit"), [""; 0], "{scene}");
    }
}

#[test]
fn a_program_that_locks_all_it_may_is_told_which_limit_stopped_the_recorder() {
    let report = record_scene("locks-all-it-may");
    assert!(report.warnings("limit").concat().contains("ulimit -l"), "{}", report["warnings"]);
}

#[test]
fn forks_are_exact_whether_or_not_the_kernel_wipes() {
    let folder = folder_with("memory.c");
    build(&folder, "refusing.c", "");
    for kernel in ["", "./refusing"] {
        let (run, report) = as_alone(&folder, &format!("exec {kernel} $RECORD ./memory forks"));
        run.success();
        assert_eq!(report.rows("processes").len(), 6, "{kernel}");
        assert_eq!(counts(&report, "in_child"), [50, 0, 10_000], "{kernel}");
        assert_eq!(counts(&report, "in_parent"), [5, 0, 500], "{kernel}");
        assert_eq!(counts(&report, "branch"), [8192, 8192, 0], "{kernel}");
        assert_eq!(report.warnings("limit"), [""; 0], "{kernel}");
    }
}

#[test]
fn a_stack_that_a_coroutine_leads_on_to_may_be_unmapped() {
    for scene in ["stack-goes", "neighbour-goes"] {
        let report = record_scene(scene);
        assert_eq!(counts(&report, "in_child"), [200, 200, 0], "{scene}");
        assert_eq!(report.site("starter_main", "allocations"), 100, "{scene}");
    }
}

#[test]
fn a_stack_through_a_huge_frame_is_cached() {
    assert_eq!(counts(&record_scene("huge-frame"), "below_huge_frame"), [100, 100, 0]);
}

#[test]
fn a_new_thread_counts_what_it_takes_alone() {
    let folder = folder_with("memory.c");
    let alone: u64 = folder.sh("./memory thread").parse().unwrap();
    let (run, report) = folder.record(&["./memory", "thread"]);
    assert_eq!(run.stdout, (alone + 16).to_string(), "the recorder has an entry in the vector");
    assert_eq!(report.site("run_thread", "allocated_bytes"), alone);
}
