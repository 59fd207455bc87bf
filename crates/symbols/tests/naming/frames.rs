//! What the frames are called, in each form of DWARF and without it.

use crate::{CC, INLINED_FRAMES, INLINING, Program, no_search};

#[test]
fn inlined_calls_are_frames_in_every_form_of_dwarf() {
    for more in [
        "",
        "-gdwarf-2",
        "-gdwarf-4",
        "-gdwarf64",
        "-flto",
        "-ffunction-sections -Wl,--gc-sections",
        "-gsplit-dwarf",
        "-gsplit-dwarf -gdwarf-4",
        "; objcopy --remove-section .debug_aranges prog",
        "; objcopy --compress-debug-sections=zlib prog",
        "; objcopy --compress-debug-sections=zlib-gnu prog",
    ] {
        assert_eq!(Program::inlining(more).frames(), INLINED_FRAMES, "{more}");
    }
}

#[test]
#[ignore = "needs binutils 2.40"]
fn zstd_sections_and_dwarf_packages_are_read() {
    for more in [
        "; objcopy --compress-debug-sections=zstd prog",
        "-gsplit-dwarf -gdwarf-4; dwp -o prog.dwp *.dwo; rm *.dwo",
    ] {
        assert_eq!(Program::inlining(more).frames(), INLINED_FRAMES, "{more}");
    }
}

/// Its types fill type units, and two of its functions have no linkage name.
const WITH_TYPES: &str = r#"#include "mark.h"
    #define INLINE __attribute__((always_inline))
    #line 1
    namespace app { struct Box { long *data; INLINE void fill() { mark(); } }; struct Other { int n; } other; }
    namespace app { namespace { struct Pool { INLINE void grow() { Box().fill(); } }; } }
    struct Host { static void run() { [] () INLINE { app::Pool().grow(); }(); } };
    void (*volatile run)() = Host::run;
    int main() { run(); }"#;

fn frames_with_types(more: &str) -> Vec<String> {
    let compile = CC.replace("cc", "c++").replace("prog.c", "prog.cpp");
    Program::build("prog.cpp", WITH_TYPES, &format!("{compile} {more}")).frames()
}

#[test]
fn type_units_change_no_frame() {
    let plain = frames_with_types("");
    assert_eq!(
        plain[..2],
        ["app::Box::fill() prog.cpp:1", "app::(anonymous namespace)::Pool::grow prog.cpp:2"]
    );
    assert_eq!(plain.len(), 4);
    for form in ["", "-gdwarf-4", "-gsplit-dwarf", "-gsplit-dwarf -gdwarf-4"] {
        assert_eq!(frames_with_types(&format!("-fdebug-types-section {form}")), plain, "{form}");
    }
}

#[test]
#[ignore = "needs dwp"]
fn type_units_in_a_package_change_no_frame() {
    let packed = "-fdebug-types-section -gsplit-dwarf -gdwarf-4; dwp -o prog.dwp *.dwo; rm *.dwo";
    assert_eq!(frames_with_types(packed), frames_with_types(""));
}

#[test]
fn a_dropped_function_hides_no_other() {
    // The linker leaves its range at 0, from where it spans the whole program.
    let dropped = r#"void dropped(void) { __asm__(".skip 100000"); }"#;
    let script = format!("{CC} -ffunction-sections -Wl,--gc-sections");
    let frames = Program::build("prog.c", &format!("{INLINING}{dropped}"), &script).frames();
    assert_eq!(frames, INLINED_FRAMES);
}

#[test]
fn a_missing_dwo_file_leaves_the_function_and_the_line() {
    assert_eq!(Program::inlining("-gsplit-dwarf; rm *.dwo").frames(), ["host prog.c:1"]);
}

#[test]
fn files_have_their_whole_path() {
    let program = Program::inlining("");
    let source = program.path("prog.c").canonicalize().unwrap().display().to_string();
    let symbols = program.open().symbols(program.marks[0], &no_search());
    assert_eq!(symbols.into_iter().map(|symbol| symbol.file.unwrap()).collect::<Vec<_>>(), [&*source; 3]);
}

#[test]
fn symbol_tables_name_what_has_no_dwarf() {
    assert_eq!(Program::inlining("-g0").frames(), ["host"]);
    assert_eq!(Program::inlining("-rdynamic -s").frames(), ["host"]);
}

#[test]
fn a_stripped_function_does_not_borrow_its_neighbours_name() {
    let source = r#"#include "mark.h"
        __attribute__((noinline)) void exported(void) { mark(); }
        static __attribute__((noinline)) void hidden(void) { mark(); }
        int main(void) { hidden(); exported(); }"#;
    let program = Program::build("prog.c", source, &format!("{CC} -O0 -rdynamic -s"));
    assert_eq!(program.all_functions(), [vec![], vec!["exported"]]);
    assert!(program.open().warning(&no_search()).message.contains("it is stripped"));
}

#[test]
fn the_public_alias_is_preferred() {
    let source = r#"#include "mark.h"
        __attribute__((noinline)) void __open_impl(void) { mark(); }
        void open_it(void) __attribute__((weak, alias("__open_impl")));
        static void o(void) __attribute__((used, alias("__open_impl")));
        int main(void) { __open_impl(); }"#;
    for flags in ["-g", "-g0"] {
        assert_eq!(Program::build("prog.c", source, &format!("{CC} {flags}")).all_functions(), [["open_it"]]);
    }
}

#[test]
fn cpp_names_are_qualified_even_without_linkage() {
    let source = r#"#include "mark.h"
        #define INLINE __attribute__((always_inline))
        namespace app {
        namespace { struct Pool { INLINE void grow() { mark(); } }; }
        template <class T> struct Cache { INLINE T insert(T) { Pool().grow(); return 0; } };
        __attribute__((noipa)) static void load(int) { [] () INLINE { Cache<long>().insert(1); }(); }
        }
        int main() { app::load(1); }"#;
    let program = Program::build("prog.cpp", source, &CC.replace("cc", "c++").replace("prog.c", "prog.cpp"));
    let expected = [
        "app::(anonymous namespace)::Pool::grow",
        "app::Cache<long>::insert(long)",
        "app::load::{lambda}::operator()",
        "app::load(int)",
    ];
    assert_eq!(program.all_functions(), [expected]);
}

#[test]
fn rust_names_have_no_hash() {
    let source = r#"extern "C" { fn mark(); }
        mod cache {
            #[inline(always)] fn grow() { unsafe { crate::mark() } }
            #[inline(never)] pub fn insert() { grow(); std::hint::black_box(0); }
        }
        fn main() { cache::insert() }"#;
    for flags in ["", "-C symbol-mangling-version=v0", "-C split-debuginfo=packed -C dwarf-version=5"] {
        let script =
            format!("cc -fPIE -c -x c mark.h -o mark.o; rustc -g -O {flags} -C link-arg=mark.o prog.rs");
        let program = Program::build("prog.rs", source, &script);
        assert_eq!(program.frames(), ["prog::cache::grow prog.rs:3", "prog::cache::insert prog.rs:4"]);
    }
}
