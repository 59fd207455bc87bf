//! Records the programs in `cases/`, whose right answers are known, and compares the reports.
//!
//! A case is one source file. Its comments hold directives:
//!
//! ```text
//! build: SHELL                    run in an empty folder; may repeat; $SRC is the case's file
//! run: WORDS                      the command to record (default ./prog)
//! expect: site FUNC key=N ...     summed over all stacks that contain FUNC
//! expect: stack A < B < C         every stack with A has the callers B, then C
//! expect: line FUNC N             some frame of FUNC is at source line N
//! expect: total key=N ...         the recording's totals
//! expect: thread NAME key=N ...   summed over the threads of that name; I/O keys read file.written
//! expect: file BASENAME key=N ...
//! expect: processes N
//! ```
//!
//! `>=` and `<=` may stand for `=`. A name must be in the report, unless it is a function of the case
//! that is expected to allocate nothing. Always: stdout and the exit status are those of a plain run,
//! the recording is complete, and its sites and its threads each add up to its totals.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{
    Finished, Folder, HEAPLAPSE, RECORDING, Report, Run, is_function, number, project_path,
};

macro_rules! cases {
    ($($(#[$attribute:meta])* $name:ident,)*) => {
        const TESTED: &[&str] = &[$(stringify!($name)),*];
        $(
            #[test]
            $(#[$attribute])*
            fn $name() {
                check_case(&case_files().find(|file| test_name(file) == stringify!($name)).unwrap());
            }
        )*
    };
}

cases! {
    address_space_limit,
    before_main_and_after_exit,
    brief_256mib_spike,
    c_allocator_entry_points,
    close_and_overwrite_all_descriptors,
    coroutines_and_alternate_signal_stack,
    cross_thread_free_and_address_reuse,
    cxx_new_delete_forms,
    descriptor_io_variants,
    dlclose_then_same_address,
    dlopen_racing_allocation,
    exceptions_longjmp_and_cancel,
    exec_chain_with_cleared_environment,
    fiber_entry_that_calls_libc,
    fork_while_allocating,
    frame_size_swings,
    inlined_frames_in_split_debug_file,
    jit_code_without_unwind_info,
    library_deleted_after_load,
    #[ignore = "needs jemalloc"]
    linked_with_jemalloc,
    loopback_sockets,
    must_stay_single_threaded,
    realloc_edges_and_failed_calls,
    rust_boxes_vectors_and_files,
    seccomp_after_start,
    segv_abort_and_immediate_exit,
    short_threads_with_tls_destructors,
    sigkill_mid_run,
    stdio_and_fstream_io,
    stripped_non_pie_program,
    tiny_deep_and_variable_stacks,
    vfork_spawn_system_popen,
}

#[test]
fn every_case_has_a_test() {
    for file in case_files() {
        assert!(TESTED.contains(&test_name(&file).as_str()), "add {} to `cases!`", file.display());
    }
}

#[test]
fn wrong_expectations_fail() {
    let frame = |function, line| json!({"function": function, "line": line});
    let site = json!({"stack": [frame("app::leaf(int)", 3), frame("main", 9)], "frees": 2});
    let report = Report::parse(&json!({"sites": [site], "threads": [], "processes": [{}]}).to_string());
    let source = "// expect: site misspelt(\nvoid gone(void) {}";
    for right in
        ["site leaf frees=2", "site gone frees<=1", "stack leaf < main", "line main 9", "processes 1"]
    {
        assert_eq!(check(&report, source, right), Ok(()), "{right}");
    }
    for wrong in
        ["site leaf frees>=3", "site eaf frees=2", "stack main < leaf", "line main 3", "processes>=2"]
    {
        assert!(check(&report, source, wrong).is_err(), "{wrong}");
    }
    for absent in ["site misspelt frees=0", "site one frees=0", "site gone frees>=0", "thread gone frees=0"] {
        assert!(check(&report, source, absent).is_err(), "{absent}");
    }
}

fn case_files() -> impl Iterator<Item = PathBuf> {
    fs::read_dir(project_path("tests/cases")).unwrap().map(|entry| entry.unwrap().path())
}

fn test_name(file: &Path) -> String {
    file.file_stem().unwrap().to_str().unwrap().replace('-', "_")
}

fn directives<'a>(source: &'a str, key: &str) -> Vec<&'a str> {
    let comments = source.lines().filter_map(|line| line.strip_prefix("//").or(line.strip_prefix('#')));
    comments.filter_map(|text| Some(text.trim().strip_prefix(key)?.strip_prefix(':')?.trim())).collect()
}

fn check_case(file: &Path) {
    let source = fs::read_to_string(file).unwrap();
    let expectations = directives(&source, "expect");
    assert!(!expectations.is_empty(), "the case expects nothing");

    let (built, copy, output) = (Folder::new(), Folder::new(), Folder::new());
    for step in directives(&source, "build") {
        built.command("sh", &["-c", step]).env("SRC", file).run().success();
    }
    // Some cases delete or replace their own files.
    built.command("cp", &["-a", "."]).arg(copy.path("")).run().success();
    let line = directives(&source, "run").pop().unwrap_or("./prog");
    let run = |folder: &Folder, wrapper: &str| -> Finished {
        let mut command = folder.command("sh", &["-c", &format!("exec {wrapper} {line}")]);
        command.env("SRC", file).env("HEAPLAPSE", HEAPLAPSE).env("OUT", output.path(RECORDING)).run()
    };
    let plain = run(&copy, "");
    let recorded = run(&built, r#""$HEAPLAPSE" record -o "$OUT" --"#);
    assert_eq!((recorded.code, &recorded.stdout), (plain.code, &plain.stdout), "{}", recorded.stderr);

    let report = output.report(&[RECORDING]);
    let faults = expectations
        .iter()
        .filter_map(|text| Some(format!("{text}: {}", check(&report, &source, text).err()?)));
    let faults: Vec<String> = faults.collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(report["complete"], true);
    for table in ["sites", "threads"] {
        for key in ["allocations", "frees", "allocated_bytes"] {
            let sum: u64 = report.rows(table).iter().map(|row| number(row, key)).sum();
            assert_eq!(sum, report.total(key), "{key} of the {table}");
        }
    }
}

fn check(report: &Report, source: &str, expectation: &str) -> Result<(), String> {
    if let Some(rest) = expectation.strip_prefix("processes").map(str::trim) {
        let sign = if rest.starts_with(char::is_numeric) { "=" } else { "" };
        let row = json!({"processes": report.rows("processes").len()});
        return check_sums(vec![&row], &[&format!("processes{sign}{rest}")]);
    }
    let rows_where =
        |table, keep: &dyn Fn(&Value) -> bool| report.rows(table).iter().filter(|row| keep(row)).collect();
    match &expectation.split_whitespace().filter(|&word| word != "<").collect::<Vec<_>>()[..] {
        ["total", conditions @ ..] => check_sums(vec![&report["totals"]], conditions),
        ["site", function, conditions @ ..] if has_function(source, function) => {
            check_sums(report.sites_with(function), conditions)
        }
        ["site", function, conditions @ ..] => check_sums(present(report.sites_with(function))?, conditions),
        ["thread", name, conditions @ ..] => {
            check_sums(present(rows_where("threads", &|row| row["name"] == *name))?, conditions)
        }
        ["file", name, conditions @ ..] => {
            let is_named = |row: &Value| Path::new(row["path"].as_str().unwrap()).ends_with(name);
            check_sums(present(rows_where("files", &is_named))?, conditions)
        }
        ["stack", functions @ ..] => check_stack(report, functions),
        ["line", function, line] => {
            let lines: Vec<String> =
                report.frames(function).iter().map(|frame| frame["line"].to_string()).collect();
            lines.contains(&line.to_string()).then_some(()).ok_or(format!("its lines are {lines:?}"))
        }
        _ => Err("unknown expectation".into()),
    }
}

fn has_function(source: &str, name: &str) -> bool {
    let code = source.lines().filter(|line| !line.starts_with("//"));
    code.flat_map(str::split_whitespace)
        .any(|word| word.trim_start_matches('*').starts_with(&format!("{name}(")))
}

fn present(rows: Vec<&Value>) -> Result<Vec<&Value>, String> {
    if rows.is_empty() { Err("it is not in the report".into()) } else { Ok(rows) }
}

fn check_sums(rows: Vec<&Value>, conditions: &[&str]) -> Result<(), String> {
    for condition in conditions {
        let (key, wanted) = condition.split_once('=').ok_or("a condition needs =, >= or <=")?;
        let wanted: u64 = wanted.parse().map_err(|_| format!("cannot read {condition}"))?;
        let got: u64 = rows.iter().map(|row| number(row, key.trim_end_matches(['<', '>']))).sum();
        let holds = match key.chars().last() {
            Some('<') => got <= wanted,
            Some('>') => got >= wanted && !rows.is_empty(),
            _ => got == wanted,
        };
        if !holds {
            return Err(format!("{condition} is {got}, in {} rows", rows.len()));
        }
    }
    Ok(())
}

fn check_stack(report: &Report, functions: &[&str]) -> Result<(), String> {
    let sites = report.sites_with(functions[0]);
    if sites.is_empty() {
        return Err(format!("no stack has {}", functions[0]));
    }
    for (site, names) in sites.iter().zip(report.stacks_with(functions[0])) {
        let mut frames = site["stack"].as_array().unwrap().iter();
        if !functions.iter().all(|function| frames.any(|frame| is_function(frame, function))) {
            return Err(format!("found {}", names[..names.len().min(12)].join(" < ")));
        }
    }
    Ok(())
}
