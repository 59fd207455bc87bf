mod churn;
mod generate;
mod shapes;
mod truth;

use heaplapse_format::extras::OomKill;
use heaplapse_format::{Exit, IoKind, Mode, Record, ThreadId, Writer};

use super::*;
use crate::testing::Builder;

const MAIN: ThreadId = Builder::MAIN;

/// A stack in a program that the user built, below `inner` frames if the name has any.
fn own(run: &mut Builder, frames: &str) -> StackId {
    let (inner, function) = frames
        .rsplit_once(" < ")
        .map_or((String::new(), frames), |(inner, function)| (format!("{inner} < "), function));
    run.stack(&format!("{inner}/home/app!{function}@app.c:7 < /home/app!main@app.c:30"))
}

fn findings(recording: &Recording) -> Vec<Finding> {
    recording.findings(&Scope::default(), &Folding::default(), &Suppressions::default()).unwrap()
}

fn sentences(run: Builder) -> Vec<String> {
    findings(&run.build())
        .iter()
        .map(|finding| format!("{}: {}", finding.kind.name(), finding.message))
        .collect()
}

fn kinds(run: Builder) -> Vec<Kind> {
    findings(&run.build()).iter().map(|finding| finding.kind).collect()
}

fn repeat(run: &mut Builder, intervals: u64, mut each: impl FnMut(&mut Builder, u64)) {
    for index in 0..intervals {
        each(run, index);
        run.tick();
    }
}

fn cache(mode: Mode) -> Builder {
    let mut run = Builder::new("app");
    run.header.mode = mode;
    let stack = own(&mut run, "insert");
    repeat(&mut run, 49, |run, _| _ = run.alloc(MAIN, stack, 100, KIB));
    run.free(MAIN, stack, 4_900, KIB);
    run
}

#[test]
fn a_cache_that_is_freed_on_shutdown_is_growth() {
    let evidence = "grew by 4.79 MiB at 0.98 MiB/s, for 98% of the run. It was freed only at the end, so a leak \
                    checker would miss it.";
    assert_eq!(sentences(cache(Mode::Stacks)), [format!("growth: insert (app.c:7) {evidence}")]);
    assert_eq!(sentences(cache(Mode::Counts)), [format!("growth: The heap {evidence}")]);
}

#[test]
fn a_kill_names_what_held_most_and_what_grew_at_the_end() {
    let mut run = Builder::new("app");
    let [table, grow] = ["table", "grow"].map(|name| own(&mut run, name));
    run.alloc(MAIN, table, 1, 60 * MIB);
    repeat(&mut run, 39, |run, _| _ = run.alloc(MAIN, grow, 1, MIB));
    run.alloc(MAIN, grow, 1, MIB).exit(MAIN, Exit::Signal(9));
    let ((header, records), mut bytes) = (run.records(), Vec::new());
    let mut writer = Writer::new(&mut bytes, &header).unwrap();
    for record in records {
        if matches!(record, Record::End(_)) {
            writer.add_extra(OomKill::new(ProcessId(0), Some(100 * MIB))).unwrap();
        }
        writer.add(record).unwrap();
    }
    let message = &findings(&Recording::from_bytes(bytes).unwrap())[0].message;
    let holders = "table (app.c:7) held 60.0 MiB. grow (app.c:7) held 40.0 MiB, and had grown by 11.0 MiB in the last 1.05s.";
    assert!(message.starts_with("The kernel killed app") && message.ends_with(holders), "{message}");
}

#[test]
fn suppressions_and_scopes_apply() {
    let recording = cache(Mode::Stacks).build();
    let count = |scope: Scope, rules| {
        recording.findings(&scope, &Folding::default(), &Suppressions::parse(rules).unwrap()).unwrap().len()
    };
    assert_eq!([count(Scope::default(), "leak:^main$"), count(Scope::default(), "leak:other")], [0, 1]);
    let between = |from_s: u64, to_s: u64| Scope {
        from_ns: Some(from_s * 1_000_000_000),
        to_ns: Some(to_s * 1_000_000_000),
        ..Scope::default()
    };
    assert_eq!([count(between(1, 3), ""), count(between(9, 10), "")], [1, 0]);
}

#[test]
fn growth_is_found_behind_a_noisy_wrapper_and_across_many_callers() {
    let mut run = Builder::new("app");
    let [noisy, leaky] =
        ["scratch", "remember"].map(|name| own(&mut run, &format!("/home/app!grab@app.c:1 < {name}")));
    let spread: Vec<_> =
        (0..40).map(|n| own(&mut run, &format!("/home/app!node@app.c:2 < caller{n}"))).collect();
    let mut random = generate::Random::new(1);
    let mut held = 0;
    repeat(&mut run, 40, |run, index| {
        run.free(MAIN, noisy, held, MIB);
        held = random.between(0.0, 100.0) as u64;
        run.alloc(MAIN, noisy, held, MIB).alloc(MAIN, leaky, 1, 64 * KIB).alloc(
            MAIN,
            spread[index as usize],
            1,
            8 * KIB,
        );
    });
    run.exit(MAIN, Exit::Signal(15));
    let found = sentences(run);
    assert_eq!(found.len(), 2, "{found:?}");
    assert!(found[0].starts_with("growth: grab (app.c:1), called from remember (app.c:7), grew by 2.50 MiB"));
    assert!(found[1].starts_with("growth: node (app.c:2) grew by 320 KiB"), "{found:?}");
}

#[test]
fn a_sawtooth_in_step_with_the_sampling_is_not_growth() {
    let mut run = Builder::new("app");
    let stack = own(&mut run, "batch");
    // Each column of 100 intervals ends one interval further into a tooth.
    repeat(&mut run, 6_400, |run, index| {
        run.alloc(MAIN, stack, 1, MIB);
        if index % 99 == 98 {
            run.free(MAIN, stack, 99, MIB);
        }
    });
    run.exit(MAIN, Exit::Signal(15));
    assert_eq!(kinds(run), []);
}

#[test]
fn the_one_rank_that_leaks_is_named_even_if_it_ends_early() {
    for lasts in [20, 39] {
        let mut run = Builder::new("mpirun");
        let stack = own(&mut run, "exchange");
        let ranks: Vec<_> = (0..4)
            .map(|rank| {
                run.spawn("solver", |process| _ = process.labels.insert("rank".into(), rank.to_string()))
            })
            .collect();
        repeat(&mut run, 40, |run, index| {
            run.churn(ranks[0], stack, 5, MIB);
            if index < lasts {
                run.alloc(ranks[2], stack, 1, MIB);
            } else if index == lasts {
                run.exit(ranks[2], Exit::Code(0));
            }
        });
        let found = sentences(run);
        assert_eq!(found.len(), 2, "{found:?}");
        assert!(found.iter().all(|one| one.contains(" in rank 2 (solver, pid 103)")), "{found:?}");
        assert!(found[1].starts_with("leak: exchange (app.c:7) in rank 2"), "{found:?}");
    }
}

fn leaving(frames: &str, count: u64, size: u64) -> Builder {
    let mut run = Builder::new("app");
    let stack = own(&mut run, frames);
    run.alloc(MAIN, stack, count + 30, size).free(MAIN, stack, 30, size);
    run
}

#[test]
fn what_is_left_at_exit_is_a_leak_unless_a_runtime_keeps_it() {
    assert_eq!(
        sentences(leaving("/lib/libc.so.6!__strdup < parse", 10, 20)),
        ["leak: parse (app.c:7) left 200 B live at exit: 10 of its 40 blocks (25%)."]
    );
    assert_eq!(kinds(leaving("one_setting", 1, 100)), []);
    for runtime in [
        "/lib/libc.so.6!? < /lib/libc.so.6!setlocale",
        "/lib/ld-2.31.so!? < /lib/libc-2.31.so!? < /lib/libdl-2.31.so!dlopen",
        "/lib/libc.so.6!_IO_file_doallocate < /lib/libc.so.6!getline",
        "/home/app!alloc::raw_vec::grow < /home/app!std::io::stdio::stdout",
        "/home/app!gimli::parse@abbrev.rs:1 < /home/app!<std::backtrace_rs::symbolize::gimli::Cache>::get",
        "/home/app!table < /home/app!std::sync::once_lock::OnceLock<T>::initialize",
        "/home/app!_GLOBAL__sub_I_eh_alloc.cc",
        "/lib/libstdc++.so.6!? < /lib/ld-linux-x86-64.so.2!? < /lib/libc.so.6!dlopen",
        "/home/app!tokio::sync::watch::channel@watch.rs:555 < /home/app!tokio::signal::registry::globals",
    ] {
        assert_eq!(kinds(leaving(&format!("{runtime} < start"), 10, 4 * KIB)), [], "{runtime}");
    }
    for exit in [Exit::Signal(9), Exit::Exec, Exit::StillRunning, Exit::Unwatched] {
        let mut run = leaving("parse", 10, MIB / 2);
        run.exit(MAIN, exit);
        assert_eq!(kinds(run), [], "{exit:?}");
    }
}

#[test]
fn threads_leak_only_beyond_what_the_cache_of_stacks_can_hold() {
    let frames = "/lib/ld-linux-x86-64.so.2!_dl_allocate_tls < /lib/libc.so.6!pthread_create < serve";
    assert_eq!(kinds(leaving(frames, 600, 288)), []);
    assert_eq!(kinds(leaving(frames, 3_000, 288)), [Kind::Leak]);
}

#[test]
fn code_without_names_must_leave_more_than_a_runtime_does() {
    let leaks = |processes: usize, count: u64, size: u64| {
        let mut run = Builder::new("make");
        let stack = run.stack("/home/app!?inner < /home/app!?outer");
        for _ in 0..processes {
            let child = run.spawn("app", |_| {});
            run.alloc(child, stack, count, size).exit(child, Exit::Code(0));
        }
        kinds(run) == [Kind::Leak]
    };
    for processes in [1, 4] {
        // Rust's stdin, libstdc++'s pool for exceptions, and tokio's signals.
        for (count, size) in [(1, 8 * KIB), (1, 72 * KIB), (66, 344)] {
            assert!(!leaks(processes, count, size), "{processes} with {count} of {size}");
        }
        assert!(leaks(processes, 100, 16) && leaks(processes, 1, 128 * KIB));
    }
}

#[test]
fn what_a_library_keeps_after_its_clean_up_is_no_leak() {
    let leaks = |function: &str, tables_freed: u64, names_freed: u64| {
        let mut run = Builder::new("app");
        let [tables, names] = ["tables", "names"].map(|inner| {
            own(&mut run, &format!("/usr/lib/libpmix.so!{inner} < /usr/lib/libmpi.so!{function} < start"))
        });
        run.alloc(MAIN, tables, 100, 8 * KIB).alloc(MAIN, names, 1_000, 40).tick();
        run.free(MAIN, tables, tables_freed, 8 * KIB).free(MAIN, names, names_freed, 40);
        !kinds(run).is_empty()
    };
    assert!(!leaks("MPI_Init", 100, 200) && !leaks("MPI_Send", 100, 0) && !leaks("MPI_Finalize", 0, 0));
    assert!(leaks("MPI_Init", 0, 0), "the program never cleaned up");
    assert!(leaks("MPI_Type_dup", 100, 200), "it freed only some of the results");
}

#[test]
fn installed_software_leaks_only_if_it_cleans_up_otherwise() {
    for (freed, expected) in [(0, &[][..]), (900, &[Kind::Leak])] {
        let mut run = Builder::new("python3");
        let [objects, lost] = ["objects", "lost"].map(|name| run.stack(&format!("/usr/bin/python3!{name}")));
        run.alloc(MAIN, objects, 1_000, KIB).alloc(MAIN, lost, 100, 64 * KIB).free(MAIN, objects, freed, KIB);
        assert_eq!(kinds(run), expected);
    }
}

#[test]
fn a_spike_names_its_holder_and_a_phase_is_none() {
    let holding = |intervals: u64| {
        let mut run = Builder::new("app");
        let [base, brief] = ["base", "export"].map(|name| own(&mut run, name));
        run.alloc(MAIN, base, 1, MIB);
        repeat(&mut run, 30, |run, index| {
            run.alloc(MAIN, brief, u64::from(index == 10), 99 * MIB);
            run.free(MAIN, brief, u64::from(index == 10 + intervals), 99 * MIB);
        });
        run.free(MAIN, base, 1, MIB);
        sentences(run)
    };
    let expected = "spike: The heap jumped from 1.00 MiB to 100 MiB at 1.1s, for at most 100ms. export (app.c:7) \
                    held 99.0 MiB of it (99%).";
    assert_eq!(holding(0), [expected]);
    assert_eq!(holding(15), [""; 0]);
}

#[test]
fn churn_is_masses_of_temporaries_or_even_steps() {
    let churning = |sizes: &mut dyn Iterator<Item = (u64, u64)>| {
        let mut run = Builder::new("app");
        let stack = own(&mut run, "append");
        sizes.for_each(|(count, size)| _ = run.churn(MAIN, stack, count, size));
        sentences(run).concat()
    };
    assert!(
        churning(&mut [(500_000, 48)].into_iter())
            .contains("made 500k temporary allocations, 5.00M a second")
    );
    assert_eq!(churning(&mut [(50_000, 48)].into_iter()), "");
    let stepped = churning(&mut (1..=5_000).map(|step| (1, step * 24)));
    assert!(
        stepped.contains("small steps: 5,000 allocations of evenly rising size, up to about 117 KiB"),
        "{stepped}"
    );
    assert_eq!(churning(&mut (4..24).map(|power| (100, 1 << power))), "", "doubling");
    let mut random = generate::Random::new(1);
    assert_eq!(
        churning(&mut (0..5_000).map(|_| (1, random.between(0.0, 120_000.0) as u64))),
        "",
        "random sizes"
    );
}

#[test]
fn resident_memory_is_unaccounted_unless_the_heap_explains_it() {
    let resident = |grow: fn(&mut Builder, StackId, u64)| {
        let mut run = Builder::new("app");
        let stack = own(&mut run, "pool");
        repeat(&mut run, 30, |run, index| grow(run.rss(MAIN, (10 + index) * MIB), stack, index));
        run.exit(MAIN, Exit::Signal(15));
        sentences(run).into_iter().filter(|sentence| sentence.starts_with("unaccounted")).collect::<String>()
    };
    assert!(
        resident(|_, _, _| {}).contains("grew by 29.0 MiB at 10.0 MiB/s while the heap stayed within 0 B")
    );
    assert!(
        resident(|run, stack, _| _ = run.map(MAIN, stack, MIB)).ends_with("most of all at pool (app.c:7).")
    );
    assert_eq!(resident(|run, stack, _| _ = run.alloc(MAIN, stack, 1, MIB / 3)), "");
    assert_eq!(resident(|run, stack, index| _ = run.alloc(MAIN, stack, u64::from(index == 0), 32 * MIB)), "");
}

#[test]
fn a_compiler_filling_its_pools_is_healthy() {
    for (cpu_ns, expected) in [(90_000_000, &[][..]), (1_000_000, &[Kind::Unaccounted])] {
        let mut run = Builder::new("cc1");
        let stack = run.stack("/usr/lib/gcc/cc1!alloc_page");
        repeat(&mut run, 30, |run, index| {
            _ = run.rss(MAIN, index * MIB).map(MAIN, stack, MIB).cpu(MAIN, cpu_ns)
        });
        assert_eq!(kinds(run), expected);
    }
}

#[test]
fn tiny_calls_count_unless_they_are_requests_and_replies() {
    let mut run = Builder::new("app");
    run.write(MAIN, IoKind::File, "/log\x1b", 50_000, 400_000).read(
        MAIN,
        IoKind::File,
        "/big",
        50_000,
        200 * MIB,
    );
    run.read(MAIN, IoKind::Network, "peer", 50_000, 900_000).write(
        MAIN,
        IoKind::Network,
        "peer",
        50_000,
        250_000,
    );
    run.read(MAIN, IoKind::Other, "eventfd", 50_000, 400_000);
    run.write(MAIN, IoKind::File, "(others)", 50_000, 400_000).read(
        MAIN,
        IoKind::Network,
        "(others)",
        50_000,
        400_000,
    );
    let expected = "small-io: 50,000 writes to /log\\x1b moved 8 B each on average, at 500k calls a second. A buffer \
                    would save most of them.";
    assert_eq!(sentences(run), [expected]);
}

#[test]
fn a_process_that_has_only_most_of_a_finding_is_not_given_all() {
    let sharing = |exit: Exit| {
        let mut run = Builder::new("app");
        let (stack, child) = (own(&mut run, "keep"), run.spawn("child", |_| {}));
        repeat(&mut run, 20, |run, _| _ = run.alloc(MAIN, stack, 1, 8 * KIB).alloc(child, stack, 3, 8 * KIB));
        run.exit(child, exit);
        sentences(run)
    };
    let found = sharing(Exit::Code(0));
    assert!(found[0].starts_with("growth: keep (app.c:7), mostly in child (pid 101), grew by"), "{found:?}");
    assert!(
        found[1].starts_with("leak: keep (app.c:7), mostly in child (pid 101), left 640 KiB"),
        "{found:?}"
    );
    let found = sharing(Exit::Signal(9));
    assert!(found[1].starts_with("leak: keep (app.c:7) in app (pid 100) left 160 KiB"), "{found:?}");
}

#[test]
fn tasks_with_a_pause_between_them_are_no_spike() {
    let mut run = Builder::new("task");
    let stack = own(&mut run, "hold");
    run.alloc(MAIN, stack, 1, 20 * MIB)
        .tick()
        .tick()
        .free(MAIN, stack, 1, 20 * MIB)
        .exit(MAIN, Exit::Code(0));
    repeat(&mut run, 40, |_, _| {});
    let next = run.spawn("task", |_| {});
    run.alloc(next, stack, 1, 20 * MIB).tick().tick().free(next, stack, 1, 20 * MIB);
    assert_eq!(kinds(run), []);
}

#[test]
fn a_spike_starts_from_the_level_just_before_it() {
    let mut run = Builder::new("app");
    let stack = own(&mut run, "load");
    run.alloc(MAIN, stack, 1, MIB);
    repeat(&mut run, 30, |run, index| {
        run.churn(MAIN, stack, u64::from(index == 5), 99 * MIB).alloc(
            MAIN,
            stack,
            u64::from(index == 9),
            9 * MIB,
        );
    });
    run.exit(MAIN, Exit::Signal(15));
    let recording = run.build();
    for from_ns in [None, Some(500_000_000)] {
        let scope = Scope { from_ns, ..Scope::default() };
        let found = recording.findings(&scope, &Folding::default(), &Suppressions::default()).unwrap();
        assert!(found[0].message.contains("jumped from 1.00 MiB to 100 MiB"), "{found:?}");
    }
}

#[test]
fn only_whole_names_make_software_installed() {
    let leaks = |path: &str, place: &str| {
        let mut run = Builder::new("app");
        let stack = run.stack(&format!("{path}!keep{place}"));
        run.alloc(MAIN, stack, 10, KIB);
        kinds(run) == [Kind::Leak]
    };
    for name in ["node-agent", "node2vec", "noded", "libjava_bridge.so"] {
        assert!(leaks(&format!("/home/{name}"), "@a.c:1"), "{name}");
    }
    for name in ["node", "python3.13t", "libpython3.11.so.1.0", "libruby-3.1.so", "php-fpm8.2"] {
        assert!(!leaks(&format!("/home/{name}"), "@a.c:1"), "{name}");
    }
    assert!(leaks("/home/secondary/app", "") && leaks("/home/conda", ""));
    for folder in ["miniconda3", ".conda", "anaconda3", "mambaforge", "micromamba", ".linuxbrew"] {
        assert!(!leaks(&format!("/home/{folder}/bin/app"), ""), "{folder}");
    }
}

#[test]
fn growth_ends_at_its_last_step() {
    let mut run = Builder::new("app");
    let stack = own(&mut run, "fill");
    repeat(&mut run, 60, |run, index| _ = run.alloc(MAIN, stack, u64::from(index < 54), MIB));
    let found = sentences(run);
    assert!(found[0].contains("grew by 54.0 MiB at 10.0 MiB/s, for 90% of the run"), "{found:?}");
}
