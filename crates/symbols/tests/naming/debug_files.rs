//! Debug files are found where they are kept, and only those of the same build are used.

use heaplapse_symbols::Search;

use crate::{CC, INLINED_FRAMES, Program};

pub(crate) const SPLIT: &str = "; objcopy --only-keep-debug prog names; strip prog";
const LINK: &str = "; objcopy --add-gnu-debuglink=names prog";

#[test]
fn a_debuglink_is_followed_if_its_crc_holds() {
    let program = Program::inlining(&format!("-Wl,--build-id=none {SPLIT} {LINK}"));
    assert_eq!(program.frames(), INLINED_FRAMES);
    program.sh("mkdir .debug; mv names .debug/");
    assert_eq!(program.frames(), INLINED_FRAMES);
    program.sh("echo >> .debug/names");
    assert!(program.frames().is_empty());
}

#[test]
fn a_debug_folder_is_searched_by_build_id_even_if_the_module_is_gone() {
    let program =
        Program::inlining(&format!("{SPLIT}; mkdir -p store/any/where; mv names store/any/where/x"));
    assert!(program.frames().is_empty());
    program.sh("rm prog");
    assert_eq!(program.frames_with(&Search::new(vec![program.path("store")], None)), INLINED_FRAMES);
}

#[test]
fn another_build_is_never_used() {
    let program = Program::inlining(&format!("{SPLIT} {LINK}"));
    program.sh(&format!("{CC} -Wl,--build-id=0x01020304; cp prog names"));
    let search = Search::new(vec![program.path("")], None);
    assert!(program.frames_with(&search).is_empty());
    assert!(program.open().warning(&search).message.contains("another build"));
}

#[test]
fn mini_debug_info_names_static_functions() {
    let pack = "; objcopy --only-keep-debug prog mini; strip -g mini; strip prog";
    let program = Program::inlining(pack);
    let mut packed = Vec::new();
    lzma_rs::xz_compress(&mut &std::fs::read(program.path("mini")).unwrap()[..], &mut packed).unwrap();
    std::fs::write(program.path("mini"), packed).unwrap();
    program.sh("objcopy --add-section .gnu_debugdata=mini prog");
    assert_eq!(program.frames(), ["host"]);
}

#[test]
#[ignore = "needs dwz"]
fn a_dwz_supplement_holds_the_names() {
    for form in ["", "--dwarf-5"] {
        let program = Program::inlining(&format!("; cp prog twin; dwz {form} -m common -r prog twin"));
        assert_eq!(program.frames(), INLINED_FRAMES, "{form}");
        program.sh("mkdir store; mv common store/renamed");
        assert_eq!(program.frames_with(&Search::new(vec![program.path("store")], None)), INLINED_FRAMES);

        // Another program's supplement.
        program.sh("sed s/inner/wrong/ prog.c > other.c; cc -O2 -g other.c; cp a.out b.out");
        program.sh(&format!("dwz {form} -m common a.out b.out"));
        let frames = program.frames();
        assert!(frames[0].starts_with("? ") && frames[2].starts_with("host"), "{form}: {frames:?}");
    }
}
