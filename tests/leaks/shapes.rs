//! Lost bytes and blocks are exact, however a program holds the rest.

use super::*;

/// Each with its lost bytes and blocks.
const SHAPES: [(&str, (u64, u64)); 11] = [
    ("plain", (424 + (1 << 20), 5)),
    ("lists", (13 * 140, 26)),
    ("interior", (40, 1)),
    ("stale", (20 * 72, 20)),
    ("usable", (0, 0)),
    ("threads", (113 + 121 + 122 + 123, 4)),
    ("mappings", (64, 1)),
    ("read_only", (0, 0)),
    ("forked", (4 * 72 + 55, 5)),
    ("exits_inside", (60, 1)),
    ("libraries", (0, 0)),
];

#[test]
fn each_shape_has_its_lost_blocks_at_any_level_of_optimisation() {
    let folder = Folder::new();
    for flags in ["-O2 -ldl", "-O0 -no-pie -ldl"] {
        folder.compile_with("shapes.c", &source("shapes.c"), flags);
        for (shape, expected) in SHAPES {
            let report = scan(&folder, &["./shapes", shape]);
            assert_eq!(lost(&report), expected, "{shape} with {flags}");
            assert_eq!(report.site("hold_block", "lost_blocks"), 0, "{shape} with {flags}");
            assert_eq!(report["warnings"], serde_json::json!([]), "{shape} with {flags}");
        }
    }
}

/// Definitely and indirectly lost bytes and blocks, in all processes.
fn by_memcheck(folder: &Folder, command: &str) -> (u64, u64) {
    let log = folder.sh(&format!("valgrind --log-fd=1 --undef-value-errors=no {command}"));
    assert!(log.contains("HEAP SUMMARY"), "{log}");
    let lines =
        log.lines().filter(|line| line.contains("definitely lost:") || line.contains("indirectly lost:"));
    lines.fold((0, 0), |(bytes, blocks), line| {
        let figures = line.split_once(':').unwrap().1.replace(',', "");
        let numbers: Vec<u64> = figures.split(' ').filter_map(|word| word.parse().ok()).collect();
        (bytes + numbers[0], blocks + numbers[1])
    })
}

#[test]
#[ignore = "needs valgrind"]
fn memcheck_finds_the_same_in_each_shape() {
    let folder = folder_with("shapes.c");
    // It looks only at memory that can be written.
    for (shape, expected) in SHAPES.into_iter().filter(|(shape, _)| *shape != "read_only") {
        assert_eq!(by_memcheck(&folder, &format!("./shapes {shape}")), expected, "{shape}");
    }
}

#[test]
#[ignore = "needs valgrind, perl and git"]
fn memcheck_finds_the_same_in_real_programs() {
    let folder = Folder::new();
    folder.write("words", "b\na\n");
    let commands = ["sort words", "tar cf words.tar words", "perl -e exit", "git --version"];
    let found = commands.map(|command| lost(&scan(&folder, &command.split(' ').collect::<Vec<_>>())));
    assert_eq!(found, commands.map(|command| by_memcheck(&folder, command)));
    assert!(found.iter().any(|&(bytes, _)| bytes > 0), "some leave blocks behind on purpose");
}

#[test]
#[ignore = "needs jemalloc, mimalloc and tcmalloc"]
fn other_allocators_give_the_same() {
    let folder = Folder::new();
    let mimalloc = folder.sh("/sbin/ldconfig -p | grep -o -m1 'libmimalloc.so.[0-9]*' | head -1");
    for library in ["libjemalloc.so.2", mimalloc.trim(), "libtcmalloc_minimal.so.4"] {
        folder.compile_with("shapes.c", &source("shapes.c"), &format!("-Wl,--no-as-needed -l:{library}"));
        // Blocks lie end to end here, so a pointer past one may be to another.
        for (shape, expected) in
            SHAPES.into_iter().filter(|(shape, _)| !["forked", "interior"].contains(shape))
        {
            let report = scan(&folder, &["./shapes", shape]);
            // tcmalloc loses one block of its own as it starts.
            let [bytes, blocks] =
                ["lost_bytes", "lost_blocks"].map(|key| report.total(key) - report.site("Register", key));
            assert_eq!((bytes, blocks), expected, "{shape} with {library}");
        }
        let report = scan(&folder, &["./shapes", "forked"]);
        assert_eq!(report.site("hold_block", "lost_blocks"), 0, "{library}");
        assert!(report.warnings("scan")[0].contains("may have lost more"), "{library}");
    }
}

#[test]
fn the_way_to_a_block_starts_at_its_root_and_leads_through_its_owners() {
    let folder = folder_with("shapes.c");
    let report = scan(&folder, &["./shapes", "lists"]);
    assert_eq!(way_to(&report, 128), "cache");
    assert_eq!(way_to(&report, 64 * 40), "cache > hold_table");
    assert_eq!(way_to(&report, 64 * 100), "cache > hold_table > make_list");
    assert!(report.sites_with("lose_list").iter().all(|site| site["held_by"].is_null()));

    let report = scan(&folder, &["./shapes", "threads"]);
    let ways = [110, 111, 112, 114].map(|bytes| way_to(&report, bytes));
    assert_eq!(ways[..3], ["thread-local storage", "the stack of thread shapes", "thread-local storage"]);
    assert!(ways[3].contains("thread"), "{ways:?}");

    let report = scan(&folder, &["./shapes", "mappings"]);
    let ways: Vec<_> = report.sites_with("hold_in_mappings").iter().map(|site| way(&report, site)).collect();
    assert_eq!(ways, ["a mapping from map"; 2]);
    let report = scan(&folder, &["./shapes", "forked"]);
    assert_eq!(way_to(&report, 77), "a block from before the fork or attach");
}

#[test]
fn a_finding_tells_dropped_blocks_from_those_lost_with_them() {
    let report = scan(&folder_with("shapes.c"), &["./shapes", "lists"]);
    let [message] = findings(&report, "lost")[..] else { panic!("{}", report["findings"]) };
    let figures = "lost 1.78 KiB in 26 blocks: 2 (80 B) were dropped, and 24 (1.70 KiB) were lost with them";
    assert!(message.starts_with("make_list (") && message.contains(figures), "{message}");
    assert!(message.contains("from make_payload ("), "{message}");
    assert_eq!(findings(&report, "leak"), [""; 0], "the table is held");
}

#[test]
fn a_scan_makes_no_untouched_page_resident() {
    let folder = Folder::new();
    let program = "#include <malloc.h>\n#include <stdlib.h>\nvoid *volatile kept[2];\n\
        int main(void) { kept[0] = malloc(1 << 30); mallopt(M_MMAP_MAX, 0); kept[1] = malloc(1 << 29); }";
    folder.compile("sparse.c", program);
    let report = scan(&folder, &["./sparse"]);
    assert_eq!((lost(&report), way_to(&report, 1 << 30)), ((0, 0), "kept".into()));
    assert!(report.total("max_rss_bytes") < 64 << 20);
}

#[test]
fn containers_of_cpp_and_rust_are_held_and_their_cycles_are_lost() {
    let folder = Folder::new();
    for file in ["containers.cpp", "containers.rs"] {
        folder.compile(file, &source(file));
        let report = scan(&folder, &["./containers"]);
        assert_eq!((lost(&report).1, report.site("make_cycle", "lost_blocks")), (20, 20), "{file}");
        let ways = report.sites_with("remember").into_iter().filter(|site| site["leaked_bytes"] != 0);
        let roots: Vec<_> =
            ways.map(|site| site["held_by"]["root"].as_str().unwrap().to_lowercase()).collect();
        assert!(!roots.is_empty() && roots.iter().all(|root| root.contains("::sessions")), "{roots:?}");
    }
}

#[test]
fn a_pools_blocks_are_lost_or_held_like_any_others_and_keep_their_contents() {
    let folder = Folder::new();
    folder.write("heaplapse.h", std::fs::read(project_path("include/heaplapse.h")).unwrap());
    folder.compile("pool.c", &source("pool.c"));
    let report = scan(&folder, &["./pool"]);
    assert_eq!((lost(&report), report.site("lose_piece", "lost_bytes")), ((64 + 300, 2), 64 + 300));
    assert_eq!(way_to(&report, 200), "kept > heaplapse_alloc");
}

#[test]
#[ignore = "needs the interpreters of .ci/install.d/python.sh"]
fn pythons_objects_are_held_unless_a_reference_is_leaked() {
    let (folder, installed) = (Folder::new(), std::env::var("HEAPLAPSE_PYTHONS").unwrap());
    folder.write("objects.py", source("objects.py"));
    let python = |version| format!("{installed}/{version}/bin/python");
    for (version, mode) in [("3.9", "objects"), ("3.11", "lines"), ("3.14", "objects"), ("3.14t", "objects")]
    {
        let (run, report) =
            folder.record_with(&["--leaks", "--python", mode], &[&python(version), "objects.py"]);
        run.success();
        let found = report.site("lose", "lost_blocks");
        // The interpreter's stack of values keeps old pointers to the last few.
        // Where objects are not counted, so do the free ones in their arenas.
        let least = if mode == "lines" { 1 } else { 44 };
        assert!((least..=50).contains(&found), "{version}: {found}");
        assert_eq!(lost(&report).1, found, "{version}: {}", report["findings"]);
    }
    // Since 3.12, finalization leaves the immortal strings behind.
    let report = scan(&folder, &[&python("3.12"), "-c", "import json"]);
    assert_eq!(lost(&report), (0, 0), "{}", report["findings"]);
}
