//! A Python program behaves as it does alone, from the first interpreter's start to the last one's end.

use super::{folder_with, on_each_version, prefix, python, python_frames, source};
use crate::support::{Folder, RECORDING, Run, number};

fn sees_the_same_of_its_memory(version: &str) {
    let (folder, python) = (folder_with(&["behaviour.py"]), python(version));
    let mut ways = vec![(vec![], None), (vec!["-X", "dev", "-X", "tracemalloc"], None)];
    match version {
        "3.9" => ways.push((vec![], Some("malloc"))),
        "3.13" => ways.push((vec![], Some("mimalloc"))),
        _ => {}
    }
    for (flags, allocator) in ways {
        let command = [&[python.as_str()], &flags[..], &["behaviour.py"]].concat();
        let variable = allocator.map(|name| ("PYTHONMALLOC", name));
        let alone = folder.command(&python, &command[1..]).envs(variable).run();
        let recorded = folder.recorder(&["-q", "--python-depth", "5"], &command).envs(variable).run();
        assert_eq!(alone.code, 7, "{alone:?}");
        assert_eq!(
            (recorded.code, &recorded.stdout),
            (7, &alone.stdout),
            "{flags:?} {allocator:?}: {}",
            recorded.stderr
        );
    }
}
on_each_version!(sees_the_same_of_its_memory, debug = "debug");

fn with_native_library() -> Folder {
    let folder = Folder::new();
    folder.compile_with("native.c", &source("native.c"), "-shared -fPIC");
    folder
}

fn ends_while_daemon_threads_allocate(version: &str) {
    let (folder, python) = (with_native_library(), python(version));
    let script = "
import _thread, ctypes, time
native = ctypes.CDLL('./native')
def down(levels): return down(levels - 1) if levels else native.churn_slowly()
for _ in range(8): _thread.start_new_thread(down, (300,))
time.sleep(0.1)";
    // Freed memory is filled with rubbish, by the interpreter's debug hooks or by glibc.
    let runs = "for turn in 1 2; do $0 -X dev -c \"$1\"; MALLOC_PERTURB_=165 $0 -c \"$1\"; done";
    folder.recorder(&["--python", "lines"], &["sh", "-ec", runs, &python, script]).run().success();
    let report = folder.report(&[RECORDING, "--filter", "^churn_slowly$"]);
    let stacks: Vec<_> =
        report.rows("sites").iter().map(python_frames).filter(|frames| !frames.is_empty()).collect();
    assert!(!stacks.is_empty() && stacks.iter().all(|frames| *frames == ["down:4"; 301]), "{stacks:?}");
}
on_each_version!(ends_while_daemon_threads_allocate);

fn is_interrupted_at_any_instruction(version: &str) {
    let (folder, python) = (with_native_library(), python(version));
    let script = "
import ctypes
native = ctypes.CDLL('./native')
def values(): yield from map(lambda number: number, range(3))
def down(levels): return sum(map(down, [levels - 1])) if levels else sum(values())
native.interrupt_often()
while ctypes.c_long.in_dll(native, 'interruptions').value < 3000: down(5)
print(native.stop_interrupting())";
    let run = folder.recorder(&[], &[&python, "-c", script]).run().success();
    let report = folder.report(&[RECORDING, "--filter", "^map_in_handler$"]);
    let maps: u64 = report.rows("mappings").iter().map(|site| number(site, "maps")).sum();
    assert_eq!(maps.to_string(), run.stdout.trim());
}
on_each_version!(is_interrupted_at_any_instruction);

fn is_embedded_and_started_again(version: &str) {
    let folder = Folder::new();
    folder.compile_with("embed.c", &source("embed.c"), "-ldl");
    let library = prefix(version).join(format!("lib/libpython{version}.so"));
    let mut recorder = folder.recorder(&[], &["./embed", library.to_str().unwrap()]);
    recorder.env("PYTHONHOME", prefix(version)).run().success();

    let report = folder.report(&[RECORDING, "--filter", "^(life.|in_subinterpreter|between_scripts)"]);
    let header = if version.ends_with('t') { 49 } else { 33 };
    for (function, size) in
        [("life0", 100), ("life1", 101), ("life2", 102), ("life3", 103), ("in_subinterpreter", 200)]
    {
        let bytes = report.site(function, "allocated_bytes");
        let objects = 1000 * (header + size);
        // The list grows many times, and most indexes are objects.
        assert!((objects..objects + 120_000).contains(&bytes), "{function}: {bytes} bytes");
        assert!(report.site(function, "allocations") >= 1000, "{function}");
    }
    assert_eq!(report.site("between_scripts", "leaked_bytes"), 8 * 12345);
    assert!(report.stacks_with("between_scripts").iter().all(|stack| stack[1] == "main"));
}
on_each_version!(is_embedded_and_started_again);
