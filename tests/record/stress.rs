//! Signals, forks, thread starts, `dlopen` and stack switches all at once, against the program's own tally.
//!
//! `HEAPLAPSE_STRESS_SEEDS=100` runs more seeds than the usual two.

use super::*;
use crate::support::is_function;

const ROUNDS: &str = "60";

/// How the program is put together.
#[derive(Default)]
struct Setup<'a> {
    /// For the compiler: a shared allocator, or a source file with one to link in.
    program_flags: &'a str,
    /// The file and flags of each plugin beyond the two that call `malloc`.
    plugins: &'a [(&'a str, &'a str)],
    /// A program of `programs/` that runs `heaplapse record`.
    launcher: Option<&'a str>,
}

fn assert_exact(setup: &Setup) {
    let folder = Folder::new();
    build(&folder, "layered.c", "-shared -fPIC");
    folder.write("toy-allocator.c", source("toy-allocator.c"));
    build(&folder, "stress.c", &format!("-Wl,-z,now ./layered {}", setup.program_flags));
    let mut plugins = String::new();
    let usual = [("stress-plugin.c", ""), ("stress-plugin.c", "-fno-omit-frame-pointer")];
    for (number, (file, flags)) in usual.iter().chain(setup.plugins).enumerate() {
        build(&folder, file, &format!("-shared -fPIC {flags} -o plugin-{number}"));
        plugins += &format!(" ./plugin-{number}");
    }
    let launcher = setup.launcher.map_or(String::new(), |name| {
        build(&folder, &format!("{name}.c"), "");
        format!("./{name}")
    });
    let seeds = std::env::var("HEAPLAPSE_STRESS_SEEDS").map_or(2, |count| count.parse().unwrap());
    for seed in 1..=seeds {
        let record = format!(r#"{launcher} "$HEAPLAPSE" record --interval 20ms -o {RECORDING}"#);
        let tallies =
            folder.sh(&format!("rm -f {RECORDING}; {record} -- ./stress {seed} {ROUNDS} {plugins}"));
        assert_tallies(&tallies, &whole_report(&folder), seed);
    }
}

fn assert_tallies(tallies: &str, report: &Report, seed: u32) {
    let lines: Vec<Vec<&str>> = tallies.lines().map(|line| line.split(' ').collect()).collect();
    // A handler's stack goes on through what it interrupted, so the innermost function decides.
    let tally_of = |site: &Value| {
        let names = || lines.iter().map(|line| line[0]);
        site["stack"]
            .as_array()
            .unwrap()
            .iter()
            .find_map(|frame| names().find(|name| is_function(frame, name)))
    };
    for line in &lines {
        let (name, [blocks, bytes]) = (line[0], [line[1], line[2]].map(|word| word.parse::<u64>().unwrap()));
        if name == "written" {
            assert_eq!(number(row(report, "other_io", "name", "/dev/null"), "written"), bytes, "seed {seed}");
            continue;
        }
        let sites: Vec<_> = report.rows("sites").iter().filter(|site| tally_of(site) == Some(name)).collect();
        let sums = ["allocations", "frees", "allocated_bytes"]
            .map(|key| sites.iter().map(|site| number(site, key)).sum::<u64>());
        assert_eq!(sums, [blocks, blocks, bytes], "{name}, seed {seed}");
    }
    assert!(report.site("by_malloc", "allocations") > 1000 && report.rows("processes").len() > 5);
    assert_eq!(
        ["limit", "damaged", "allocator"].map(|kind| report.warnings(kind)).concat(),
        [""; 0],
        "seed {seed}"
    );
}

fn assert_exact_with(library: &str) {
    assert_exact(&Setup { program_flags: &format!("-Wl,--no-as-needed -l:{library}"), ..Setup::default() });
}

#[test]
fn glibc() {
    assert_exact(&Setup { program_flags: "-DWITH_GLIBC_MALLOC", ..Setup::default() });
}

#[test]
fn a_kernel_that_does_not_wipe() {
    assert_exact(&Setup {
        program_flags: "-DWITH_GLIBC_MALLOC",
        launcher: Some("refusing"),
        ..Setup::default()
    });
}

#[test]
#[ignore = "needs jemalloc"]
fn jemalloc() {
    assert_exact_with("libjemalloc.so.2");
}

#[test]
#[ignore = "needs mimalloc"]
fn mimalloc() {
    let library = Folder::new().sh("/sbin/ldconfig -p | grep -o -m1 'libmimalloc.so.[0-9]*' | head -1");
    assert_exact_with(library.trim());
}

#[test]
#[ignore = "needs tcmalloc"]
fn tcmalloc() {
    assert_exact_with("libtcmalloc_minimal.so.4");
}

#[test]
fn an_allocator_in_the_program_and_in_plugins() {
    let plugins = &[("toy-allocator.c", "-Wl,-Bsymbolic"), ("toy-allocator.c", "-O0")];
    assert_exact(&Setup {
        program_flags: "-DWITH_GLIBC_MALLOC toy-allocator.c",
        plugins,
        ..Setup::default()
    });
}

#[test]
#[ignore = "needs jemalloc, tcmalloc and mimalloc's sources"]
fn real_allocators_in_the_program_and_in_plugins() {
    // A real one may not be unloaded while threads that have used it run.
    let mimalloc = format!("-Wl,-z,nodelete,-Bsymbolic {}", super::linked_in::mimalloc("v3"));
    let plugins = &[("stress-plugin.c", &*mimalloc), ("toy-allocator.c", "")];
    for allocator in ["-l:libjemalloc_pic.a -lm", "-l:libtcmalloc_minimal.a -lstdc++ -lm"] {
        assert_exact(&Setup { program_flags: allocator, plugins, ..Setup::default() });
    }
}
