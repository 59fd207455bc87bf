//! Debug files that only the program's own root folder has.

use std::sync::Arc;

use heaplapse_format::Module;
use heaplapse_symbols::{ModuleSymbols, Root, open_regular};

use crate::debug_files::SPLIT;
use crate::{INLINED_FRAMES, Program, no_search, shown};

const BY_ID: &str = "root/usr/lib/debug/.build-id/ab/cdef.debug";

/// Builds a program, and has `arrange` fill the folder `root`, where it is installed as `/app/prog`.
fn installed(more: &str, arrange: &str) -> Program {
    let program = Program::inlining(&format!("-Wl,--build-id=0xabcdef {more}"));
    program.sh(&format!("mkdir -p root/app root/store $(dirname {BY_ID}); {arrange}; mv prog root/app/"));
    program
}

fn frames(program: &Program, path: &str, root: Option<Root>) -> Vec<String> {
    let module = Module { path: path.into(), ..program.module.clone() };
    let mut module = ModuleSymbols::new(module, open_regular(&program.path("root/app/prog")).map(Arc::new));
    module.set_root(root.map(Arc::new));
    shown(module.symbols(program.marks[0], &no_search()))
}

#[track_caller]
fn assert_found(more: &str, arrange: &str) {
    let program = installed(more, arrange);
    assert_ne!(frames(&program, "/app/prog", None), INLINED_FRAMES, "{arrange}");
    // The kernel spells a module's path the first way in a container, and the second in a chroot.
    let outer = program.path("root/app/prog").canonicalize().unwrap();
    for path in ["/app/prog", outer.to_str().unwrap()] {
        assert_eq!(frames(&program, path, Root::new(&program.path("root"))), INLINED_FRAMES, "{arrange}");
    }
}

#[test]
fn debug_files_are_found_in_their_usual_places() {
    assert_found(SPLIT, "objcopy --add-gnu-debuglink=names prog; mv names root/app/");
    assert_found(SPLIT, &format!("mv names {BY_ID}"));
    assert_found(SPLIT, "mkdir root/usr/lib/debug/app; mv names root/usr/lib/debug/app/prog.debug");
    assert_found("-gsplit-dwarf", "mv *.dwo root/app/");
    assert_found("-gsplit-dwarf", "mkdir -p root/$PWD; mv *.dwo root/$PWD/");
}

#[test]
#[ignore = "needs dwp and dwz"]
fn packages_and_supplements_are_found() {
    assert_found("-gsplit-dwarf -gdwarf-4", "dwp -o root/app/prog.dwp *.dwo; rm *.dwo");
    assert_found("", "cp prog twin; dwz -5 -m root/store/common -M /store/common prog twin");
    // A supplement's relative path starts where the link to the debug file leads.
    let arrange = "cp names twin; dwz -m root/store/common -M common names twin; mv names root/store/";
    assert_found(SPLIT, &format!("{arrange}; ln -s /store/names {BY_ID}"));
}

#[test]
fn links_resolve_inside_the_root() {
    assert_found(SPLIT, &format!("mv names root/store/; ln -s /store/names {BY_ID}"));
    for outside in ["$PWD/names", "../../../../../../names"] {
        let program = installed(SPLIT, &format!("ln -s {outside} {BY_ID}; test -f {BY_ID}"));
        assert!(frames(&program, "/app/prog", Root::new(&program.path("root"))).is_empty(), "{outside}");
    }
}

#[test]
fn a_process_that_sees_our_files_has_no_root_of_its_own() {
    assert!(Root::of_process(std::process::id()).is_none());
}
