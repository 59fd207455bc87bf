//! Every allocation of a real program must be at the stack that libgcc's unwinder finds for it.

use std::collections::HashMap;
use std::fs;

use heaplapse_analysis::{Frame, Memory, Recording, Scope};
use heaplapse_format::Location;

use crate::support::{Folder, RECORDING, Run, project_path};

/// Calls and bytes by the link-time addresses of a stack.
type Stacks = HashMap<Vec<u64>, [u64; 2]>;

fn sum(rows: impl Iterator<Item = (Vec<u64>, [u64; 2])>) -> Stacks {
    rows.fold(Stacks::new(), |mut stacks, (stack, [calls, bytes])| {
        let sum = stacks.entry(stack).or_default();
        *sum = [sum[0] + calls, sum[1] + bytes];
        stacks
    })
}

fn reference(folder: &Folder) -> Stacks {
    let (stacks, counts) = (folder.read("stacks.txt"), fs::read(folder.path("counts.bin")).unwrap());
    let addresses =
        |line: &str| line.split_whitespace().map(|hex| u64::from_str_radix(hex, 16).unwrap()).collect();
    let counts = counts.as_chunks::<8>().0.as_chunks::<2>().0.iter().map(|pair| pair.map(u64::from_ne_bytes));
    sum(stacks.lines().map(addresses).zip(counts))
}

fn recorded(folder: &Folder) -> Stacks {
    let recording = Recording::open(&folder.path(RECORDING)).unwrap();
    let sites = recording.usage(&Scope::default(), Memory::Heap).unwrap().sites;
    sum(sites.into_iter().map(|site| {
        let address = |frame: Frame| match frame.location {
            Location::Code { address, .. } => address,
            other => panic!("a stack ends in {other:?}"),
        };
        let addresses = recording.frames(site.stack).filter(|frame| !frame.inlined).map(address).collect();
        (addresses, [site.counters.allocations, site.counters.allocated_bytes])
    }))
}

#[track_caller]
fn assert_same_stacks(folder: &Folder, command: &[&str], min_allocations: u64, min_stacks: usize) {
    folder.compile_with("reference.c", include_str!("reference.c"), "-shared -fPIC -static-libgcc");
    let mut recorder = folder.recorder(&["--quiet", "--python", "off"], command);
    recorder.env("PYTHONMALLOC", "malloc").env("LD_PRELOAD", folder.path("reference")).run().success();

    let (ours, theirs) = (recorded(folder), reference(folder));
    let differences: Vec<_> =
        ours.keys().chain(theirs.keys()).filter(|stack| ours.get(*stack) != theirs.get(*stack)).collect();
    if let Some(stack) = differences.first() {
        panic!(
            "{} stacks differ, such as {stack:x?}: {:?}, not {:?}",
            differences.len(),
            ours.get(*stack),
            theirs.get(*stack)
        );
    }
    let allocations: u64 = ours.values().map(|[calls, _]| calls).sum();
    assert!(
        allocations >= min_allocations && ours.len() >= min_stacks,
        "only {allocations} in {} stacks",
        ours.len()
    );
    println!("{allocations} allocations in {} stacks", ours.len());
}

#[test]
fn a_compiler() {
    let folder = Folder::new();
    folder.write(
        "in.cpp",
        "#include <map>\nint f(std::map<int, long> m) { m[3] = 4; m.erase(5); return m.size(); }",
    );
    let compiler = folder.sh("c++ -E in.cpp -o in.ii && g++ -print-prog-name=cc1plus");
    assert_same_stacks(
        &folder,
        &[compiler.trim(), "-quiet", "-O2", "-fpreprocessed", "in.ii"],
        100_000,
        5000,
    );
}

#[test]
#[ignore = "needs /usr/bin/python3"]
fn an_interpreter() {
    let script = project_path("bench/workloads/python_work.py");
    assert_same_stacks(&Folder::new(), &["/usr/bin/python3", script.to_str().unwrap(), "0.1"], 200_000, 1000);
}

#[test]
fn frames_of_changing_size_and_alignment() {
    let folder = Folder::new();
    for case in ["frame-size-swings", "tiny-deep-and-variable-stacks"] {
        folder
            .compile("prog.c", &fs::read_to_string(project_path(&format!("tests/cases/{case}.c"))).unwrap());
        folder.sh("rm -f stacks.txt counts.bin");
        assert_same_stacks(&folder, &["./prog"], 8000, 3);
    }
}
