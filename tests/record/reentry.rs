//! Calls that come while a hook is at work: the allocator's own, a handler's, another coroutine's.

use super::*;

const HANDLER_STACKS: [&str; 3] = ["same", "alternate", "disarmed"];
const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

fn folder_with_layers(library_flags: &str) -> Folder {
    let folder = Folder::new();
    build(&folder, "layered.c", &format!("-shared -fPIC {library_flags}"));
    build(&folder, "reentry.cpp", "-mno-red-zone -Wl,-z,now ./layered");
    folder
}

struct Scene {
    /// How often the main loop ran to its end.
    rounds: u64,
    /// How often the other party did.
    handled: u64,
    report: Report,
}

#[track_caller]
fn record_scene(folder: &Folder, words: &[&str]) -> Scene {
    let run = folder.recorder(&["--interval", "50ms"], &[&["./reentry"], words].concat()).run().success();
    let (rounds, handled) = run.stdout.trim().split_once(' ').unwrap();
    let report = whole_report(folder);
    assert_eq!(counts(&report, "afterwards"), [1000, 0, 400_000], "{words:?}");
    Scene { rounds: rounds.parse().unwrap(), handled: handled.parse().unwrap(), report }
}

fn written(report: &Report) -> u64 {
    number(row(report, "other_io", "name", "/dev/null"), "written")
}

#[test]
fn an_allocator_that_calls_the_hooks_counts_once() {
    for flags in ["", "-foptimize-sibling-calls", "-fno-omit-frame-pointer", NO_TABLES] {
        let folder = folder_with_layers(flags);
        let Scene { report, .. } = record_scene(&folder, &["layers"]);
        assert_eq!(counts(&report, "layers"), [300, 300, 0], "{flags}");
        assert_eq!(report.site("layers", "allocated_bytes"), 123_000, "{flags}");
        assert_eq!(report.rows("mappings").len(), 0, "{flags}");
        let (_, without_stacks) = folder.record_with(&["--mode", "counts"], &["./reentry", "layers"]);
        assert_eq!(without_stacks.rows("warnings"), &[] as &[Value], "{flags}");
        assert_eq!(without_stacks.total("allocations"), report.total("allocations"), "{flags}");
    }
}

#[test]
fn a_handler_may_allocate_at_any_instruction() {
    for (flags, stacks) in [("", &HANDLER_STACKS[..]), (NO_TABLES, &["same"])] {
        let folder = folder_with_layers(flags);
        for stack in stacks {
            let Scene { rounds, handled, report } = record_scene(&folder, &["allocates", stack]);
            assert!(handled > 1000, "{handled}");
            assert_eq!(counts(&report, "in_handler"), [handled, handled, 0], "{stack} {flags}");
            // A handler's stack goes on through what it interrupted.
            let in_handler = report.sites_with("in_handler");
            let in_loop = report.sites_with("in_loop").into_iter().filter(|site| !in_handler.contains(site));
            assert_eq!(
                in_loop.map(|site| number(site, "allocations")).sum::<u64>(),
                rounds,
                "{stack} {flags}"
            );
            assert_eq!(written(&report), 2 + 3 * handled, "{stack} {flags}");
        }
    }
}

#[test]
fn a_handler_may_jump_out_at_any_instruction() {
    let folder = folder_with_layers("");
    for stack in HANDLER_STACKS {
        let Scene { rounds, handled, report } = record_scene(&folder, &["jumps", stack]);
        assert!(handled > 100, "{handled}");
        // A call that was jumped out of may count or not.
        assert!((rounds..=rounds + handled).contains(&report.site("in_loop", "allocations")), "{stack}");
    }
}

#[test]
fn coroutines_may_take_turns_inside_hooks() {
    let folder = folder_with_layers("");
    for scene in ["preempts", "yields"] {
        let Scene { rounds, handled, report } = record_scene(&folder, &[scene]);
        assert!(handled > 5, "{scene}: {handled}");
        assert_eq!(counts(&report, "in_loop"), [rounds, rounds, 0], "{scene}");
        assert_eq!(counts(&report, "in_other"), [handled, handled, 0], "{scene}");
    }
}

#[test]
fn an_allocator_may_throw_or_be_cancelled_at_no_cost() {
    let folder = folder_with_layers("");
    for (scene, times) in [("throws", 20_000), ("cancels", 200)] {
        let Scene { rounds, handled, report } = record_scene(&folder, &[scene]);
        assert_eq!(handled, times);
        let own_size = |site: &&Value| number(site, "allocated_bytes") == 40 * number(site, "allocations");
        let blocks = report.sites_with("in_loop").into_iter().filter(own_size);
        assert_eq!(blocks.map(|site| number(site, "allocations")).sum::<u64>(), rounds, "{scene}");
        assert!(report.total("max_rss_bytes") < 10 << 20, "{scene}: {}", report["totals"]);
    }
}

#[test]
fn a_child_may_return_into_the_hook_that_its_fork_interrupted() {
    let folder = folder_with_layers("");
    for scene in ["forks", "allocator-forks"] {
        let Scene { rounds, handled, report } = record_scene(&folder, &[scene]);
        assert!(scene != "forks" || handled > 40, "{handled}");
        assert_eq!(report.rows("processes").len() as u64, 1 + handled, "{scene}");
        assert_eq!(counts(&report, "in_child"), [3 * handled, 0, 600 * handled], "{scene}");
        assert_eq!(report.rows("warnings"), &[] as &[Value], "{scene}");
        let parent = folder.report(&["--pid", &report["processes"][0]["pid"].to_string(), RECORDING]);
        assert_eq!(counts(&parent, "in_loop"), [rounds, rounds, 0], "{scene}");
    }
}

#[test]
fn what_such_a_child_does_before_it_returns_is_warned_of() {
    let Scene { handled, report, .. } =
        record_scene(&folder_with_layers(""), &["forks", "same", "and-write"]);
    assert_eq!(report.site("in_child", "allocations"), 3 * handled);
    assert!(report.warnings("limit").concat().contains("signal handler"), "{}", report["warnings"]);
}

#[test]
fn a_handler_that_interrupts_a_hook_needs_little_stack_to_write_and_fork() {
    let Scene { handled: bytes, .. } = record_scene(&folder_with_layers(""), &["depth"]);
    assert!((100..2048).contains(&bytes), "{bytes}");
}

#[test]
fn a_vfork_child_during_a_fork_is_not_taken_for_its_child() {
    let folder = folder_with_layers("");
    build(&folder, "refusing.c", "");
    for kernel in ["", "./refusing"] {
        let (run, report) = as_alone(&folder, &format!("exec {kernel} $RECORD ./reentry vforks"));
        run.success();
        let parent = folder.report(&["--pid", &report["processes"][0]["pid"].to_string(), RECORDING]);
        assert_eq!(counts(&parent, "afterwards"), [1000, 0, 400_000], "{kernel}");
        assert_eq!(report.rows("processes").len(), 2, "{kernel}");
    }
}

#[test]
fn a_child_that_is_forked_inside_pthread_create_gets_its_thread_and_is_warned_of() {
    let Scene { report, .. } = record_scene(&folder_with_layers(""), &["creator-forks"]);
    assert!(report.warnings("limit").concat().contains("signal handler"), "{}", report["warnings"]);
}

#[test]
fn a_signal_as_a_thread_starts_makes_no_second_thread() {
    let Scene { rounds, handled, report } = record_scene(&folder_with_layers(""), &["starts"]);
    assert!(handled > 10, "{handled}");
    assert_eq!(report.rows("threads").len() as u64, 1 + rounds);
    assert_eq!(written(&report), 3 * handled);
}
