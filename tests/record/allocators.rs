//! Other allocators keep serving the memory, and every call of theirs counts once.

use super::*;

pub(super) fn assert_usual_calls_are_exact(report: &Report, how: &str) {
    assert_eq!(counts(report, "tiny"), [1000, 500, 2500], "{how}");
    assert_eq!(counts(report, "usual"), [9, 9, 0], "{how}");
    assert_eq!(report.site("usual", "allocated_bytes"), (5 << 20) + 382, "{how}");
    assert_eq!(
        (counts(report, "copies"), report.site("copies", "allocated_bytes")),
        ([3, 3, 0], 17),
        "{how}"
    );
    assert_eq!(report.warnings("allocator"), [""; 0], "{how}");
    assert_eq!(report.rows("mappings"), [(); 0].map(|()| Value::Null), "{how}");
}

fn assert_exact_with(library: &str, expected_stdout: &str) {
    let folder = Folder::new();
    let preload = format!("LD_PRELOAD={library}");
    for (flags, script) in [
        (format!("-Wl,--no-as-needed -l:{library}"), "$RECORD ./allocators".into()),
        (String::new(), format!("$RECORD env {preload} ./allocators")),
        (String::new(), format!("{preload} $RECORD ./allocators")),
    ] {
        build(&folder, "allocators.cpp", &format!("-fPIC {flags}"));
        let (run, report) = as_alone(&folder, &script);
        assert_eq!(run.success().stdout, expected_stdout, "{script}");
        assert_usual_calls_are_exact(&report, &script);
        assert_eq!(counts(&report, "extended"), [4, 4, 0], "{script}");
        assert_eq!(report.site("extended", "allocated_bytes"), 2116, "{script}");
    }
}

#[test]
fn weak_symbols_of_absent_allocators_stay_null() {
    let (run, report) = as_alone(&folder_with("allocators.cpp"), "$RECORD ./allocators");
    assert_eq!(run.stdout, "0000 24\n");
    assert_usual_calls_are_exact(&report, "glibc");
}

#[test]
#[ignore = "needs jemalloc"]
fn jemalloc() {
    assert_exact_with("libjemalloc.so.2", "1001 8\n");
}

#[test]
#[ignore = "needs mimalloc"]
fn mimalloc() {
    let library = Folder::new().sh("/sbin/ldconfig -p | grep -o -m1 'libmimalloc.so.[0-9]*' | head -1");
    assert_exact_with(library.trim(), "0100 8\n");
}

#[test]
#[ignore = "needs tcmalloc"]
fn tcmalloc() {
    assert_exact_with("libtcmalloc_minimal.so.4", "0010 8\n");
}
