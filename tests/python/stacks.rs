//! Thousands of recorded stacks against those of `sys._getframe`.

use std::collections::{BTreeMap, BTreeSet};

use heaplapse_format::{Location, Reader, Record, Stack, StackId, Symbol};

use super::{folder_with, on_each_version, python, source};
use crate::support::{RECORDING, Run};

/// Function, file and line.
type PythonFrame = (String, String, u32);

#[derive(Clone, Debug)]
enum Frame {
    Python(PythonFrame),
    Native { module: String, function: String },
    Cut,
}

#[derive(Clone, Copy, Debug, Default)]
struct Blocks {
    count: u64,
    bytes: u64,
}

struct Site {
    /// Innermost first.
    stack: Vec<Frame>,
    live: Blocks,
}

impl Site {
    fn python_frames(&self) -> Vec<PythonFrame> {
        let python =
            |frame: &Frame| if let Frame::Python(frame) = frame { Some(frame.clone()) } else { None };
        self.stack.iter().filter_map(python).collect()
    }

    fn below_python(&self) -> &[Frame] {
        self.stack.split(|frame| matches!(frame, Frame::Python(_))).next().unwrap()
    }
}

/// The sites whose innermost Python frame is the line that probes. The JSON of all sites would take hundreds of MB.
fn probed_sites(recording: &std::path::Path) -> Vec<Site> {
    let (mut modules, mut locations, mut stacks) = (Vec::new(), Vec::new(), Vec::<Stack>::new());
    let (mut names, mut live) = (BTreeMap::<_, Symbol>::new(), BTreeMap::<StackId, Blocks>::new());
    for record in Reader::open(recording).unwrap() {
        match record.unwrap() {
            Record::Module(module) => modules.push(module.path),
            Record::Location(location) => locations.push(location),
            Record::Names(found) => {
                names.extend(found.symbols.last().map(|last| (found.location.index(), last.clone())))
            }
            Record::Stack(stack) => stacks.push(stack),
            Record::Interval(interval) => {
                for row in interval.heap {
                    let blocks = live.entry(row.stack).or_default();
                    blocks.count = blocks.count.wrapping_add(row.allocations).wrapping_sub(row.frees);
                    blocks.bytes = blocks.bytes.wrapping_add(row.net_bytes());
                }
            }
            _ => {}
        }
    }
    let frame_at = |(index, location): (usize, &Location)| {
        let Location::Code { module, .. } = *location else { return Frame::Cut };
        let Symbol { function, file, line } = names.get(&index).cloned().unwrap_or_default();
        match modules[module.index()].as_str() {
            "[python]" => Frame::Python((function.unwrap(), file.unwrap(), line.unwrap_or(0))),
            path => Frame::Native { module: path.into(), function: function.unwrap_or_default() },
        }
    };
    let frames: Vec<Frame> = locations.iter().enumerate().map(frame_at).collect();
    let frames_of = |id: StackId| {
        let node = |id: StackId| Some(stacks[id.index().checked_sub(1)?]);
        std::iter::successors(node(id), move |stack| node(stack.caller))
            .map(|stack| &frames[stack.location.index()])
    };
    let probing_line =
        1 + source("stacks.py").lines().position(|line| line.contains("; allocate(size)")).unwrap();
    let is_probe = |&(id, _): &(StackId, Blocks)| {
        let innermost = frames_of(id).find(|frame| matches!(frame, Frame::Python(_)));
        matches!(innermost, Some(Frame::Python((function, _, line))) if function == "probe" && *line as usize == probing_line)
    };
    live.into_iter()
        .filter(is_probe)
        .map(|(id, live)| Site { stack: frames_of(id).cloned().collect(), live })
        .collect()
}

/// Records the probes of these kinds, checks each against its Python frames, cut at `depth`, and returns the sites.
fn compare(version: &str, flags: &[&str], kinds: &[&str], depth: usize) -> Vec<Site> {
    let (folder, python) = (folder_with(&["stacks.py"]), python(version));
    let greenlet = if version.ends_with('t') || version == "debug" { "" } else { "greenlet" };
    folder.recorder(flags, &[&python, "-I", "stacks.py", "probes.json", greenlet]).run().success();

    let mut expected = BTreeMap::<Vec<PythonFrame>, Blocks>::new();
    let mut counted = 0;
    for line in folder.read("probes.json").lines() {
        let (kind, bytes, mut stack): (String, u64, Vec<PythonFrame>) = serde_json::from_str(line).unwrap();
        stack.truncate(depth);
        let blocks = expected.entry(stack).or_default();
        if kinds.contains(&kind.as_str()) {
            *blocks = Blocks { count: blocks.count + 1, bytes: blocks.bytes + bytes };
            counted += 1;
        }
    }
    assert!(counted > 1000 * kinds.len() && expected.len() > if depth < 10 { 20 } else { 1500 });

    let sites = probed_sites(&folder.path(RECORDING));
    let mut recorded = BTreeMap::<Vec<PythonFrame>, Blocks>::new();
    for site in &sites {
        let blocks = recorded.entry(site.python_frames()).or_default();
        *blocks = Blocks { count: blocks.count + site.live.count, bytes: blocks.bytes + site.live.bytes };
    }
    let invented: BTreeSet<_> = recorded.keys().filter(|stack| !expected.contains_key(*stack)).collect();
    assert!(invented.is_empty(), "{} stacks never were, such as {:#?}", invented.len(), invented.first());
    // The call itself makes objects on that line, and free lists keep a few.
    let mut extra = 0;
    for (stack, wanted) in &expected {
        let found = recorded.get(stack).copied().unwrap_or_default();
        assert!(
            found.count >= wanted.count && found.bytes >= wanted.bytes,
            "{found:?}, not {wanted:?}: {stack:#?}"
        );
        extra += found.count - wanted.count;
    }
    assert!(extra < 100 || !kinds.contains(&"object"), "{extra} blocks too many");
    sites
}

const ALL: &[&str] = &["malloc", "memory", "object"];

/// The program, for all of these builds.
fn is_interpreter(frame: &Frame) -> bool {
    matches!(frame, Frame::Native { module, .. } if module.contains("/bin/python"))
}

fn by_default(version: &str) {
    let sites = compare(version, &[], ALL, usize::MAX);
    let mut with_native_frames = 0;
    for site in &sites {
        let below = site.below_python();
        assert_eq!(below.len() + site.python_frames().len(), site.stack.len(), "{:#?}", site.stack);
        assert!(!below.iter().any(is_interpreter), "{below:#?}");
        if let Some(Frame::Native { module, .. }) = below.last() {
            assert!(module.contains("_ctypes"), "{below:#?}");
            with_native_frames += site.live.count;
        }
    }
    assert!((1000..1400).contains(&with_native_frames), "{with_native_frames} of the blocks are from malloc");
}
on_each_version!(by_default, debian = "debian", debug = "debug");

fn among_all_native_frames(version: &str) {
    let is_evaluator = |frame: &Frame| matches!(frame, Frame::Native { function, .. } if function.starts_with("_PyEval_EvalFrameDefault"));
    let mut checked = 0;
    for site in compare(version, &["--python", "native"], ALL, usize::MAX) {
        let stack = &site.stack;
        // `throw` links generators into the list without calling the evaluator, and a greenlet's stack ends early.
        let is_special = |frame: &Frame| match frame {
            Frame::Python((function, ..)) => function == "catcher" || function.ends_with("work"),
            _ => false,
        };
        if stack.iter().any(is_special) {
            continue;
        }
        assert!(matches!(stack.last(), Some(Frame::Native { .. })), "{stack:#?}");
        for pair in stack.windows(2) {
            let ends_run = matches!(pair, [Frame::Python(_), Frame::Native { .. }]);
            assert_eq!(ends_run, is_evaluator(&pair[1]), "{pair:?} in {stack:#?}");
        }
        checked += 1;
    }
    assert!(checked > 1500, "{checked}");
}
on_each_version!(among_all_native_frames);

#[test]
#[ignore = "needs the interpreters of .ci/install.d/python.sh"]
fn without_objects() {
    for version in ["3.9", "3.14t"] {
        compare(version, &["--python", "lines"], &["malloc"], usize::MAX);
    }
}

#[test]
#[ignore = "needs the interpreters of .ci/install.d/python.sh"]
fn cut_at_a_depth() {
    for (version, depth) in [("3.10", 4), ("3.13", 7)] {
        let sites = compare(version, &["--python-depth", &depth.to_string()], ALL, depth);
        for site in sites {
            let frames = site.python_frames();
            let is_whole = frames.len() < depth
                || ["<module>", "_bootstrap"].iter().any(|outermost| {
                    let (function, file, _) = &frames[depth - 1];
                    function.ends_with(outermost)
                        && (file.ends_with("/stacks.py") || file.ends_with("/threading.py"))
                });
            let is_cut = matches!(site.stack.last(), Some(Frame::Cut));
            // The outermost frame of a greenlet or a raw thread is any function.
            let is_unsure = frames
                .last()
                .is_some_and(|(function, ..)| function.ends_with("work") || function.ends_with("<lambda>"));
            assert!(is_cut != is_whole || is_unsure, "{:#?}", site.stack);
        }
    }
}
