//! The recorder finds functions as the loader would, and leaves what others find as it is.

use super::*;

/// Builds a part of `lookups.c` as the library `name`.
fn build_part(folder: &Folder, name: &str, flags: &str) {
    folder.write("common.h", source("common.h"));
    folder.compile_with(&format!("{name}.c"), &source("lookups.c"), &format!("-shared -fPIC {flags} -ldl"));
}

/// `./lookups`, linked with such a part. `common` are the flags of both.
fn with_library(flags: &str, common: &str) -> Folder {
    let folder = Folder::new();
    build_part(&folder, "part.so", &format!("{flags} {common}"));
    build(&folder, "lookups.c", &format!("-Wl,--no-as-needed ./part.so {common} -ldl"));
    folder
}

#[track_caller]
fn assert_work_is_exact(report: &Report) {
    assert_eq!((counts(report, "work"), report.site("work", "allocated_bytes")), ([2, 2, 0], 200));
}

#[test]
fn what_others_look_up_in_libc_stays_libcs() {
    let folder = with_library("-DASKS_FOR_NEXT", "");
    let (run, report) = as_alone(&folder, "exec $RECORD ./lookups opens libm.so.6");
    assert_eq!(run.success().stdout.matches("libc.so.6").count(), 32);
    assert_work_is_exact(&report);
}

#[test]
fn the_programs_own_functions_are_never_called() {
    let folder = Folder::new();
    build(&folder, "lookups.c", "-DOWN_FUNCTIONS -rdynamic");
    let (run, report) = as_alone(&folder, "exec $RECORD ./lookups");
    assert_eq!(run.success().stdout, "0 calls\n");
    assert_work_is_exact(&report);
}

#[track_caller]
fn assert_survives_resolver(folder: &Folder, command: &str) {
    let report = record_unharmed(folder, command);
    assert_work_is_exact(&report);
    assert_eq!(report.rows("threads").len(), 1);
    assert!(only_text(report.warnings("allocator")).contains("IFUNC"));
}

#[track_caller]
fn only_text(texts: Vec<&str>) -> &str {
    assert_eq!(texts.len(), 1, "{texts:?}");
    texts[0]
}

#[test]
fn hooks_pass_calls_on_before_the_recorder_is_relocated() {
    let calls = [
        "block = malloc(1)",
        "block = calloc(1, 1)",
        "free(NULL)",
        "block = realloc(NULL, 1)",
        "posix_memalign(&block, 64, 1)",
        "read(open(\"common.h\", O_RDONLY), &byte, 1)",
        "close(99)",
        "munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096)",
        "syscall(SYS_getpid)",
        "prctl(PR_SET_NAME, \"early\")",
        "waitpid(-1, NULL, WNOHANG)",
        "execv(\"missing\", none)",
    ];
    let folder = with_library("-DRESOLVER -DFIRST_CALL= -Wl,-z,now", "");
    assert_survives_resolver(&folder, "/lib64/ld-linux-x86-64.so.2 ./lookups");
    for call in calls {
        build_part(&folder, "part.so", &format!("-DRESOLVER -DFIRST_CALL='{call}' -Wl,-z,now"));
        assert_survives_resolver(&folder, "./lookups");
    }
}

#[test]
fn hooks_pass_calls_on_while_the_program_is_relocated() {
    let folder = folder_with("lookups.c");
    folder.sh("cc -fno-builtin -DRESOLVER -DFIRST_CALL= -c -o resolver.o lookups.c");
    build(&folder, "lookups.c", "resolver.o -Wl,-z,now");
    assert_survives_resolver(&folder, "./lookups");
}

#[test]
fn an_allocator_may_have_either_hash_table() {
    for style in ["sysv", "gnu"] {
        let folder = with_library(&format!("-DALLOCATOR -Wl,--hash-style={style}"), "");
        let (run, report) = as_alone(&folder, "exec $RECORD ./lookups extends");
        assert_eq!(run.success().stdout, "the arena served\n");
        assert_work_is_exact(&report);
        assert_eq!(counts(&report, "extended"), [1, 1, 0], "{style}");
    }
}

#[test]
fn an_allocator_with_a_version_of_its_own_serves_only_those_who_ask_for_it() {
    let folder = Folder::new();
    folder.write("versions", "ARENA_1 { global: *; };");
    build_part(&folder, "part.so", "-DALLOCATOR -Wl,--version-script=versions");
    for (flags, stdout) in [("", "the arena was idle\n"), ("./part.so", "the arena served\n")] {
        build(&folder, "lookups.c", flags);
        let (run, report) = as_alone(&folder, "exec $RECORD env LD_PRELOAD=./part.so ./lookups");
        assert_eq!(run.success().stdout, stdout);
        assert_work_is_exact(&report);
    }
}

#[test]
fn glibcs_heap_checks_work() {
    let folder = folder_with("lookups.c");
    let checks = "LD_PRELOAD=libc_malloc_debug.so.0 MALLOC_CHECK_=3 MALLOC_TRACE=trace";
    let script = format!("rm -f trace; $RECORD env {checks} ./lookups checks; grep -c '+ .* 0x64$' trace");
    let (run, report) = as_alone(&folder, &script);
    assert_eq!(run.success().stdout, "100\n3\n");
    assert_work_is_exact(&report);
}

#[test]
fn a_function_that_is_built_on_another_counts_once() {
    let report = record_unharmed(&with_library("-DCOMPATIBILITY", ""), "./lookups aligns");
    assert_work_is_exact(&report);
    assert_eq!(counts(&report, "aligned"), [1, 1, 0]);
}

fn assert_deep_plugins_are_exact(folder: &Folder, flags: &str) {
    for layout in ["", "-Wl,-z,now -fno-plt", "-Wl,--hash-style=sysv,-Bsymbolic,-z,noseparate-code"] {
        build_part(folder, "needed.so", &format!("-DDEEP_PLUGIN {layout} {flags}"));
        folder.sh(&format!("cc -shared -o needs.so -Wl,--no-as-needed ./needed.so {flags}"));
        for how in ["./needed.so", "./needed.so lazily", "./needs.so lazily"] {
            let report = record_unharmed(folder, &format!("./lookups opens {how}"));
            assert_work_is_exact(&report);
            assert_eq!(
                [counts(&report, "constructs"), counts(&report, "in_plugin")],
                [[1, 0, 7], [4, 3, 400]]
            );
            assert_eq!(number(row(&report, "other_io", "name", "/dev/null"), "written"), 4);
            assert_eq!(report.warnings("allocator"), [""; 0], "{layout} {how}");
        }
    }
}

#[test]
fn a_deep_bound_plugin_counts_from_its_constructor_on() {
    assert_deep_plugins_are_exact(&folder_with("lookups.c"), "");
}

#[test]
fn a_deep_bound_plugin_counts_beside_another_allocator() {
    assert_deep_plugins_are_exact(&with_library("-DALLOCATOR", ""), "");
}

#[test]
fn a_deep_bound_plugin_with_an_allocator_of_its_own_is_warned_of() {
    let folder = Folder::new();
    build_part(&folder, "arena.so", "-DALLOCATOR");
    build(&folder, "lookups.c", "");
    let report = record_unharmed(&folder, "./lookups opens ./arena.so");
    assert!(only_text(report.warnings("allocator")).contains("RTLD_DEEPBIND"));
}

#[test]
#[ignore = "needs other releases of glibc"]
fn the_loaders_of_other_releases_are_understood() {
    for release in ["2_28", "2_39"] {
        let flags = for_glibc(release);
        assert_deep_plugins_are_exact(&with_library("-DALLOCATOR", &flags), &flags);
        assert_survives_resolver(&with_library("-DRESOLVER -DFIRST_CALL= -Wl,-z,now", &flags), "./lookups");
    }
}

#[test]
#[ignore = "needs mimalloc"]
fn the_heaps_and_rare_calls_of_mimalloc_count() {
    let folder = Folder::new();
    let library = folder.sh("/sbin/ldconfig -p | grep -o -m1 'libmimalloc.so.[0-9]*' | head -1");
    build(&folder, "mimalloc-heaps.c", &format!("-l:{}", library.trim()));
    let report = record_unharmed(&folder, "./mimalloc-heaps");
    assert_eq!((counts(&report, "in_heap"), report.site("in_heap", "allocated_bytes")), ([14, 14, 0], 1004));
    assert_eq!((counts(&report, "rare"), report.site("rare", "allocated_bytes")), ([2, 2, 0], 300));
    let [allocations, frees, _] = counts(&report, "resolves");
    assert!(allocations > 0 && allocations == frees);
}
