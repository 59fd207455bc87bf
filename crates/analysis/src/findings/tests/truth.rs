//! The shapes that real programs have: containers, caches, compilers, servers and ranks.

use super::*;

fn for_people(run: Builder) -> Vec<String> {
    by_cause(&findings(&run.build())).into_iter().map(|finding| finding.message).collect()
}

fn line(run: &mut Builder, function: &str, line: u32) -> StackId {
    run.stack(&format!("/home/app!{function}@app.c:{line} < /home/app!main@app.c:{}", 100 + line))
}

#[test]
fn a_table_that_doubles_counts_in_full_wherever_its_last_step_falls() {
    for (entries, has_own_stack) in
        (64..128).step_by(5).flat_map(|entries| [(entries, true), (entries, false)])
    {
        let mut run = Builder::new("app");
        let keys = own(&mut run, "/home/app!take@app.c:1 < key");
        let table = if has_own_stack { own(&mut run, "/home/app!take@app.c:1 < grow") } else { keys };
        let mut room = 0;
        repeat(&mut run, entries, |run, index| {
            if index >= room {
                run.free(MAIN, table, u64::from(room > 0), room * 20 * KIB);
                room = (room * 2).max(1);
                run.alloc(MAIN, table, 1, room * 20 * KIB);
            }
            run.alloc(MAIN, keys, 100, 40);
        });
        let held = units::size(room * 20 * KIB + entries * 4_000);
        let found = for_people(run);
        assert!(found.len() == 1 && found[0].contains(&format!("grew by {held} at")), "{entries}: {found:?}");
    }
}

#[test]
fn a_warm_up_is_no_part_of_the_growth_after_it() {
    let mut run = Builder::new("app");
    let stack = own(&mut run, "load");
    repeat(&mut run, 64, |run, index| _ = run.alloc(MAIN, stack, if index < 8 { 100 } else { 1 }, 64 * KIB));
    let found = sentences(run);
    assert!(found[0].contains("grew by 3.44 MiB at 640 KiB/s"), "{found:?}");
}

#[test]
fn the_lines_of_one_container_are_one_finding_for_people() {
    let mut run = Builder::new("app");
    let [key, value, apart] =
        [("insert", 10), ("insert", 11), ("log", 13)].map(|(f, at)| line(&mut run, f, at));
    repeat(&mut run, 40, |run, _| {
        run.alloc(MAIN, value, 1, 64 * KIB).alloc(MAIN, key, 1, 16 * KIB).alloc(MAIN, apart, 1, 32 * KIB);
    });
    let found = findings(&run.build());
    let causes: Vec<_> = found.iter().map(|finding| (finding.kind, finding.cause)).collect();
    assert_eq!(causes, [Kind::Growth, Kind::Leak].map(|kind| [(kind, 0), (kind, 1), (kind, 0)]).concat());
    let [container, other] = &by_cause(&found)[..] else { panic!("{found:?}") };
    assert_eq!(
        container.message,
        "insert (app.c:11) and 1 more line grew by 3.12 MiB at 800 KiB/s, for 100% of the run, and leaked 3.12 MiB at \
         exit: none of its 80 blocks was freed. By line: 2.50 MiB at app.c:11, 640 KiB at app.c:10."
    );
    assert_eq!((&container.stacks, &other.stacks), (&vec![value, key], &vec![apart]));
}

#[test]
fn neighbours_that_leak_at_different_paces_stay_apart() {
    let mut run = Builder::new("app");
    let [first, second] = [10, 11].map(|at| line(&mut run, "load", at));
    run.alloc(MAIN, first, 100, KIB).alloc(MAIN, second, 7, KIB);
    assert_eq!(for_people(run).len(), 2);
}

#[test]
fn what_one_call_leaks_within_a_library_is_one_finding_by_the_users_line() {
    let mut run = Builder::new("app");
    for (inner, count) in [("new_node", 90), ("new_text", 7)] {
        let stack = own(&mut run, &format!("/usr/lib/libxml.so!{inner} < /usr/lib/libxml.so!parse < load"));
        run.alloc(MAIN, stack, count, KIB);
    }
    let found = for_people(run);
    let expected = "new_node (libxml.so) and 1 more line, called from load (app.c:7), left 97.0 KiB";
    assert!(found.len() == 1 && found[0].starts_with(expected), "{found:?}");
}

#[test]
fn installed_software_may_build_its_data_unless_it_serves_waits_or_is_killed() {
    let found = |module: &str, cpu_ns: u64, requests: u64, exit: Exit| {
        let mut run = Builder::new("tool");
        let [data, scratch] = ["data", "scratch"].map(|name| run.stack(&format!("{module}!{name}")));
        run.alloc(MAIN, scratch, 1, MIB);
        repeat(&mut run, 20, |run, _| {
            run.alloc(MAIN, data, 10, 64 * KIB).cpu(MAIN, cpu_ns);
            run.read(MAIN, IoKind::Network, "peer", requests, 999).write(
                MAIN,
                IoKind::Network,
                "peer",
                requests,
                999,
            );
        });
        run.free(MAIN, scratch, 1, MIB).exit(MAIN, exit);
        kinds(run)
    };
    let (busy, done, both) = (90_000_000, Exit::Code(0), [Kind::Growth, Kind::Leak]);
    assert_eq!(found("/usr/bin/gdb", busy, 0, done), []);
    assert_eq!(found("/usr/bin/gdb", busy, 0, Exit::Signal(9)), [Kind::Growth]);
    assert_eq!(found("/usr/bin/server", busy, 50, done), both);
    assert_eq!(found("/usr/bin/watcher", 1_000_000, 0, done), both);
    assert_eq!(found("/home/app", busy, 0, done), both);
}

#[test]
fn a_cache_that_is_full_is_no_growth() {
    let mut run = Builder::new("app");
    let [values, nodes] = [10, 40].map(|at| line(&mut run, "put", at));
    repeat(&mut run, 60, |run, index| {
        // Its nodes are used again.
        let is_full = u64::from(index >= 54);
        run.free(MAIN, values, is_full, MIB).alloc(MAIN, values, 1, MIB).alloc(
            MAIN,
            nodes,
            1 - is_full,
            8 * KIB,
        );
    });
    run.exit(MAIN, Exit::Signal(15));
    assert_eq!(kinds(run), []);
}

#[test]
fn entries_that_replace_others_are_no_growth() {
    let mut run = Builder::new("app");
    let [first, later] =
        ["warm_up", "serve"].map(|name| own(&mut run, &format!("/home/app!put@app.c:1 < {name}")));
    run.alloc(MAIN, first, 50, MIB);
    repeat(&mut run, 40, |run, _| _ = run.free(MAIN, first, 1, MIB).alloc(MAIN, later, 1, MIB));
    run.exit(MAIN, Exit::Signal(15));
    assert_eq!(kinds(run), []);
}

#[test]
fn starting_up_is_no_growth() {
    let mut run = Builder::new("app");
    let init = own(&mut run, "/usr/lib/libmpi.so!register < /usr/lib/libmpi.so!PMPI_Init < start");
    let buffer = own(&mut run, "buffer");
    let mut workers = Vec::new();
    repeat(&mut run, 30, |run, _| {
        workers.push(run.spawn("worker", |_| {}));
        run.alloc(MAIN, init, 1, MIB).alloc(workers[workers.len() - 1], buffer, 1, MIB);
    });
    workers.into_iter().chain([MAIN]).for_each(|thread| _ = run.exit(thread, Exit::Signal(15)));
    assert_eq!(kinds(run), []);
}

#[test]
fn a_finding_about_one_rank_is_counted_over_that_rank() {
    let mut run = Builder::new("mpirun");
    let stack = own(&mut run, "exchange");
    let ranks = [0, 1, 2, 3].map(|rank| {
        run.spawn("solver", |process| _ = process.labels.insert("rank".into(), rank.to_string()))
    });
    repeat(&mut run, 30, |run, _| {
        for rank in ranks {
            run.alloc(rank, stack, 10, 8 * KIB).free(
                rank,
                stack,
                if rank == ranks[2] { 0 } else { 10 },
                8 * KIB,
            );
        }
    });
    assert_eq!(
        for_people(run),
        [
            "exchange (app.c:7) in rank 2 (solver, pid 103) grew by 2.34 MiB at 800 KiB/s, for 100% of the run, and \
          leaked 2.34 MiB at exit: none of its 300 blocks was freed."
        ]
    );
}

#[test]
fn a_findings_stacks_are_ranked_by_its_own_metric() {
    let mut run = Builder::new("app");
    let [holder, busy, idle] =
        ["holder", "busy", "idle"].map(|name| own(&mut run, &format!("/home/app!copy@app.c:1 < {name}")));
    run.alloc(MAIN, holder, 300_000, 8)
        .alloc(MAIN, idle, 1, 8)
        .churn(MAIN, holder, 10, 8)
        .churn(MAIN, busy, 250_000, 8);
    run.churn(MAIN, busy, 50_000, 8).free(MAIN, holder, 300_000, 8).free(MAIN, idle, 1, 8);
    let found = findings(&run.build());
    assert_eq!(
        (found[0].metric, found[0].site, &found[0].stacks),
        (Metric::Temporary, Some(busy), &vec![busy, holder])
    );
}

#[test]
fn missing_symbols_take_one_warning_that_names_who_holds_most() {
    let mut run = Builder::new("app");
    for number in 1..=5 {
        let stack = run.stack(&format!("/lib/lib{number}.so!? < main"));
        run.alloc(MAIN, stack, number, MIB)
            .warn("no-symbols", &format!("some frames in /lib/lib{number}.so have no name"));
    }
    run.warn("no-symbols", "a map is missing").warn("limit", "too many");
    let recording = run.build();
    let brief = recording.brief_warnings(&recording.usage(&Scope::default(), crate::Memory::Heap).unwrap());
    let [other, names] = &brief[..] else { panic!("{brief:?}") };
    assert_eq!(other.kind, "limit");
    assert!(
        names.message.contains(" lib5.so (5.00 MiB), lib4.so (4.00 MiB), lib3.so (3.00 MiB) and 2 more.")
    );
    assert!(names.message.ends_with("a map is missing"), "{}", names.message);
}

#[test]
fn a_leak_counts_the_blocks_of_its_whole_line() {
    let leaking = |module: &str, freed: u64| {
        let mut run = Builder::new("app");
        let [lost, tidy] =
            ["lost", "tidy"].map(|name| run.stack(&format!("{module}!take < {module}!{name}")));
        run.alloc(MAIN, lost, 20, 64 * KIB).alloc(MAIN, tidy, freed, 64 * KIB).free(
            MAIN,
            tidy,
            freed,
            64 * KIB,
        );
        sentences(run).concat()
    };
    assert!(leaking("/home/app", 80).ends_with("20 of its 100 blocks (20%)."));
    assert!(leaking("/usr/bin/rsync", 20).starts_with("leak:"));
    assert_eq!(leaking("/usr/bin/rsync", 400), "", "the wrapper of all its allocations");
}

#[test]
fn a_server_may_keep_what_it_set_up() {
    let mut run = Builder::new("server");
    let [settings, request] = ["settings", "request"].map(|name| own(&mut run, name));
    run.alloc(MAIN, settings, 30, KIB).tick();
    repeat(&mut run, 20, |run, _| {
        run.alloc(MAIN, request, 1, 16).read(MAIN, IoKind::Network, "peer", 9, 999);
        run.write(MAIN, IoKind::Network, "peer", 9, 999);
    });
    let found = sentences(run);
    assert!(found.len() == 1 && found[0].starts_with("leak: request"), "{found:?}");
}

#[test]
fn lost_blocks_come_before_a_somewhat_larger_buffer_that_doubles() {
    let mut run = Builder::new("app");
    let [lost, buffer] = ["lost", "buffer"].map(|name| own(&mut run, name));
    repeat(&mut run, 60, |run, index| {
        run.alloc(MAIN, lost, 10, 4 * KIB);
        if index.is_power_of_two() {
            run.free(MAIN, buffer, u64::from(index > 1), index * 128 * KIB).alloc(
                MAIN,
                buffer,
                1,
                index * 256 * KIB,
            );
        }
    });
    let found = for_people(run);
    assert!(found[0].starts_with("lost") && found[1].contains("grew by 8.00 MiB"), "{found:?}");
}
