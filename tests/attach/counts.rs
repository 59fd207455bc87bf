//! What an attached recording holds.

use super::*;
use crate::support::number;

#[test]
fn counts_are_exact_each_time_and_the_memory_is_given_back() {
    let server = Server::start("", &["./server", "busy"]);
    for _ in 0..attaches() {
        let report = server.record(&[], "wd");
        assert_work_is_exact(&report);
        assert!(report.warnings("attached")[0].contains("Older blocks are missing"));
        assert!(!is_counting(server.pid()));
    }
    eprintln!("the longest that a thread did not run: {}", server.running.stdout().lines().last().unwrap());
}

#[test]
fn attaching_again_takes_no_more_address_space() {
    let server = Server::start("", &["./server"]);
    let size = || {
        let bytes = |line: &str| {
            let mut ends = line.split([' ', '-']).map(|end| u64::from_str_radix(end, 16).unwrap());
            ends.next().unwrap().abs_diff(ends.next().unwrap())
        };
        maps_of(server.pid()).lines().filter(|line| !line.ends_with("[heap]")).map(bytes).sum::<u64>()
    };
    server.order("m");
    server.record(&[], "");
    let before = size();
    for flags in [&[][..], &["--lifetimes"], &["--mode", "counts", "--no-io"]] {
        assert!(server.record(flags, "m").total("allocations") >= 200_000);
        assert_eq!(size(), before);
    }
}

#[test]
fn every_way_of_linking_is_hooked() {
    for flags in
        ["-Wl,-z,now,-z,relro -fno-plt", "-Wl,-z,lazy,--hash-style=sysv", "-fno-asynchronous-unwind-tables"]
    {
        let report = Server::start(flags, &["./server"]).record(&[], "wp");
        assert_eq!(
            ["early.txt", "late.txt", "plain.txt"].map(|file| written_to(&report, file)),
            [6, 6, 7],
            "{flags}"
        );
        assert_eq!(report.site("plugin_work", "allocated_bytes"), 246, "{flags}");
    }
}

#[test]
fn children_are_followed_and_let_go() {
    let server = Server::start("", &["./server"]);
    let report = server.record(&[], "c");
    assert_eq!((report.rows("processes").len(), report.site("leak_in_child", "leaked_bytes")), (3, 2 * 777));
    assert_eq!(server.record(&["--no-follow"], "c").rows("processes").len(), 1);

    let record = attach(&server.folder, server.pid(), &[]);
    server.order("f");
    let child = children_of(server.pid())[0];
    wait_until("the child to be heard of", || {
        server.folder.report(&[RECORDING]).rows("processes").len() == 2
    });
    detach(&server.folder, record);
    assert!(!is_counting(child));
    let record = attach(&server.folder, child, &[]);
    await_site(&server.folder, "main");
    detach(&server.folder, record);
}

#[test]
fn what_the_kernel_counted_before_is_left_out() {
    let server = Server::start("", &["./server"]);
    server.order("mwww");
    let report = server.record(&[], "w");
    assert!(
        report.total("max_rss_bytes").max(report.total("max_memory_bytes")) < 50 << 20,
        "{}",
        report["totals"]
    );
    assert!(report.total("minor_faults") < 5000, "{}", report["totals"]);
    assert_eq!(report.total("unattributed.written"), 0);
}

#[test]
fn the_recording_ends_with_the_program_or_at_its_duration() {
    let server = Server::start("", &["./server"]);
    start_attaching(&server.folder, server.pid(), &["--duration", "200ms"]).wait().success();
    let mut record = attach(&server.folder, server.pid(), &[]);
    server.order("w");
    server.send("q");
    record.wait().success();
    let report = server.folder.report(&[RECORDING]);
    assert_work_is_exact(&report);
    assert_eq!(number(&report["exit"], "code"), 3);
}

#[test]
fn a_program_that_record_has_started_and_left_can_be_attached_to() {
    let server = Server::start("", &[HEAPLAPSE, "record", "-q", "-o", "first.lapse", "--", "./server"]);
    let pid = *children_of(server.pid()).iter().find(|&&pid| is_counting(pid)).unwrap();
    start_attaching(&server.folder, pid, &[]).wait().fails_with(125, "being recorded already");
    server.running.signal(Signal::KILL);
    let order = |orders: &str| {
        let lines = server.running.stdout().lines().count() + orders.len();
        server.send(orders);
        wait_until("the server to answer", || server.running.stdout().lines().count() == lines);
    };
    wait_until("record to die", || maps_of(server.pid()).is_empty());
    let report = record_during(&server.folder, pid, &[], || order("wc"));
    server.send("q");
    assert_work_is_exact(&report);
    assert_eq!(report.site("leak_in_child", "allocations"), 2);
}

#[test]
fn a_file_that_has_been_replaced_gives_no_wrong_names() {
    let server = Server::start("", &["./server"]);
    let other = source("plugin.c").replace("plugin_work", "wrong_name");
    server.folder.compile_with("new.c", &other, "-shared -fPIC -DNAME='\"\"'");
    server.folder.sh("mv new early; rm server");
    let report = server.record(&[], "wp");
    assert_work_is_exact(&report);
    assert!(report.frames("wrong_name").is_empty());
    // Only root can open a library that has been deleted.
    let named = if rustix::process::geteuid().is_root() { 246 } else { 123 };
    assert_eq!(report.site("plugin_work", "allocated_bytes"), named);
}

#[test]
fn diff_does_not_judge_an_attached_recording_by_a_whole_one() {
    let server = Server::start("", &["./server"]);
    server.record(&[], "w");
    server.folder.heaplapse(&["record", "-o", "whole.lapse", "--", "./server", "child"]).success();
    let diff = server.folder.heaplapse(&["diff", "whole.lapse", RECORDING, "--fail-on", "peak_bytes>+10%"]);
    assert!(diff.code == 2 && diff.stderr.contains("since attaching"), "{diff:?}");
    server.folder.heaplapse(&["diff", RECORDING, RECORDING, "--fail-on", "peak_bytes>+10%"]).success();
}

#[test]
#[ignore = "needs jemalloc, mimalloc and tcmalloc"]
fn a_shared_allocator_is_counted_as_exactly() {
    for library in ["libjemalloc.so.2", "libmimalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let server = Server::start("", &["env", &format!("LD_PRELOAD={library}"), "./server", "busy"]);
        for _ in 0..2 {
            assert_work_is_exact(&server.record(&[], "w"));
        }
    }
}

#[test]
#[ignore = "needs the releases of .ci/install.d/glibc.sh"]
fn other_releases_of_glibc() {
    for release in ["2_28", "2_39"] {
        let server = Server::start(&crate::record::for_glibc(release), &["./server", "busy"]);
        for _ in 0..2 {
            assert_work_is_exact(&server.record(&[], "w"));
        }
    }
}

#[test]
#[ignore = "needs jemalloc"]
fn an_allocator_that_is_linked_in_is_patched_each_time() {
    let folder = Server::folder("");
    build(&folder, "server.c", "-Wl,-Bstatic -ljemalloc_pic -Wl,-Bdynamic -lm");
    let server = Server::run(folder, &["./server", "busy"]);
    for _ in 0..attaches() {
        let report = server.record(&[], "w");
        assert_work_is_exact(&report);
        assert_eq!(report.warnings("allocator"), [""; 0]);
    }
    let report = server.record(&["--no-patch"], "w");
    assert_eq!(report.site("leak_in_main", "allocations"), 0);
    assert!(report.warnings("allocator")[0].contains("--no-patch"));
}

#[test]
fn older_memory_is_other_and_no_fragmentation() {
    let server = Server::start("", &["./server"]);
    server.order("h");
    let report = server.record(&[], "w");
    let part = |name: &str| number(&report["totals"]["memory"], name);
    assert!(part("other") > 30 << 20 && part("heap") + part("allocator") < 2 << 20, "{}", report["totals"]);
    assert!(!report["mapped_files"].to_string().contains("heaplapse"));
    assert!(report.rows("findings").iter().all(|finding| finding["kind"] != "fragmentation"));
}

#[test]
fn a_cache_that_replaces_older_blocks_is_not_plainly_called_growth() {
    let doubts = |orders_before: &str| {
        let server = Server::start("", &["./server"]);
        server.order(orders_before);
        let report = server.record(&["--interval", "20ms"], "r");
        assert!(report.finds("growth", "renew_cache"), "{}", report["findings"]);
        report["findings"].to_string().contains("may just be replacing blocks from before attaching")
    };
    assert_eq!([doubts("R"), doubts("")], [true, false]);
}

#[test]
fn a_scan_finds_what_was_lost_since() {
    let server = Server::start("", &["./server"]);
    for _ in 0..2 {
        let report = server.record(&["--leaks"], "w");
        assert_work_is_exact(&report);
        assert!(
            (9000..=10_000).contains(&report.site("leak_in_main", "lost_bytes")),
            "{}",
            report["warnings"]
        );
        assert_eq!(server.record(&[], "w")["totals"]["lost_bytes"], serde_json::Value::Null);
    }
}

#[test]
fn a_hundred_threads_are_no_obstacle() {
    let server = Server::start("", &["./server"]);
    server.order("t");
    assert_work_is_exact(&server.record(&[], "w"));
}
