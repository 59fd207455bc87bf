//! Frames get their names in any layout of a module, and later from a debug file.

use crate::support::{Folder, HEAPLAPSE, RECORDING, Report, Run};

const LIBRARY: &str = "#include <stdlib.h>
static inline __attribute__((always_inline)) void *inner(void) { return malloc(77); }
__attribute__((noinline)) static void *hidden(void) { return inner(); }
void *exported(void) { return hidden(); }";
const MAIN: &str = "\nvoid *exported(void); int main(void) { return !exported(); }";

#[track_caller]
fn assert_named(report: &Report) {
    assert_eq!(report.stacks_with("inner")[0][..4], ["inner", "hidden", "exported", "main"]);
    assert_eq!(report.frames("hidden")[0]["line"], 3);
    assert_eq!(report.site("inner", "leaked_bytes"), 77);
}

/// As a program, with and without PIE, and as a library.
fn assert_named_when_linked_with(flags: &str) {
    let folder = Folder::new();
    for pie in ["-fPIE -pie", "-fno-pie -no-pie"] {
        folder.compile_with("prog.c", &format!("{LIBRARY}{MAIN}"), &format!("-fno-inline {pie} {flags}"));
        assert_named(&folder.record(&["./prog"]).1);
    }
    folder.compile_with("libnames.so.c", LIBRARY, &format!("-shared -fPIC {flags}"));
    folder.compile_with("prog.c", MAIN, "./libnames.so");
    assert_named(&folder.record(&["./prog"]).1);
}

#[test]
fn gaps_between_segments() {
    assert_named_when_linked_with("-Wl,-z,max-page-size=0x200000,-z,separate-code");
    assert_named_when_linked_with("-Wl,--section-start=.text=0x5000000");
}

#[test]
fn code_in_the_first_segment_and_a_base_above_zero() {
    assert_named_when_linked_with("-Wl,-z,noseparate-code,-Ttext-segment=0x10000000");
}

#[test]
#[ignore = "needs lld"]
fn lld() {
    assert_named_when_linked_with("-fuse-ld=lld");
    assert_named_when_linked_with("-fuse-ld=lld -Wl,--no-rosegment,-z,max-page-size=0x200000");
}

#[test]
#[ignore = "needs mold"]
fn mold() {
    assert_named_when_linked_with("-fuse-ld=mold");
}

#[test]
fn a_symbol_of_100_kb() {
    let (folder, name) = (Folder::new(), "x".repeat(100_000));
    let source = format!(
        "#include <cstdlib>
        namespace app {{ __attribute__((noinline)) void *{name}(int) {{ return malloc(9); }} }}
        int main() {{ return !app::{name}(1); }}"
    );
    for flags in ["-g", "-g0"] {
        folder.compile_with("prog.cpp", &source, flags);
        let (run, report) = folder.record(&["./prog"]);
        assert!(report.stacks_with("main")[0][0] == format!("app::{name}(int)"));
        let text = folder.heaplapse(&["report", RECORDING]).success().stdout;
        assert!(run.stderr.len() < 10_000 && text.len() < 50_000, "the name should be shortened");
    }
}

/// Leaves `./prog` stripped, and its debug file in `store/`.
fn stripped_program() -> Folder {
    let folder = Folder::new();
    folder.compile_with("prog.c", &format!("{LIBRARY}{MAIN}"), "-fno-inline -Wl,--build-id=0xabcdef01");
    folder.sh("mkdir -p store/buildid/abcdef01
        objcopy --only-keep-debug prog store/buildid/abcdef01/debuginfo
        strip prog");
    folder
}

fn warns_of_the_program(report: &Report) -> bool {
    report.warnings("no-symbols").iter().any(|message| message.contains("/prog "))
}

#[test]
fn a_debug_folder_names_frames_while_recording() {
    let (_, report) = stripped_program().record_with(&["--debug-dir", "store"], &["./prog"]);
    assert_named(&report);
    assert!(!warns_of_the_program(&report));
}

#[test]
fn only_a_stripped_library_that_is_no_runtime_is_warned_of() {
    let folder = Folder::new();
    folder.write("lib.c", LIBRARY);
    for (name, warnings) in [("libc++.so.1", 0), ("libcurl.so.4", 1)] {
        folder.sh(&format!("cc -shared -fPIC -s -o {name} lib.c"));
        folder.compile_with("prog.c", MAIN, &format!("./{name}"));
        assert_eq!(folder.record(&["./prog"]).1.warnings("no-symbols").len(), warnings, "{name}");
    }
}

#[test]
fn a_debug_folder_names_frames_after_the_program_is_gone() {
    let folder = stripped_program();
    let (run, nameless) = folder.record(&["./prog"]);
    assert!(nameless.frames("hidden").is_empty() && warns_of_the_program(&nameless));
    assert!(run.stderr.contains("--debug-dir"), "{}", run.stderr);

    folder.sh("rm prog");
    let named = folder.report(&[RECORDING, "--debug-dir", "store", "--filter", "hidden"]);
    assert_named(&named);
    assert!(!warns_of_the_program(&named));
    folder.heaplapse(&["report", RECORDING, "--debug-dir", "typo"]).fails_with(2, "typo");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_debug_file_that_only_the_programs_mount_namespace_has() {
    let folder = Folder::new();
    let main = "\n#include <unistd.h>\nint main(void) { usleep(300000); return !exported(); }";
    folder.compile_with("prog.c", &format!("{LIBRARY}{main}"), "-fno-inline");
    folder.sh("mkdir image inside
        objcopy --only-keep-debug prog image/names
        objcopy -S --add-gnu-debuglink=image/names prog image/prog
        rm prog");
    // Its stacks are first read when it has ended, and its namespace with it.
    let script = "mount -t tmpfs none inside && cp image/* inside && exec inside/prog";
    assert_named(&folder.record_with(&["--interval", "10s"], &["unshare", "-rm", "sh", "-c", script]).1);
}

#[test]
fn a_later_build_names_nothing() {
    let folder = stripped_program();
    folder.record(&["./prog"]);
    folder.sh("rm -r store");
    folder.compile_with("prog.c", &format!("{LIBRARY}{MAIN}"), "-fno-inline -Wl,--build-id=0xabcdef02");
    let run = folder.heaplapse(&["report", "--json", RECORDING, "--debug-dir", "."]).success();
    assert!(Report::parse(&run.stdout).frames("hidden").is_empty());
    assert!(run.stderr.contains("--debug-dir holds no file"), "{}", run.stderr);
}

#[test]
fn debuginfod_names_frames_in_record_and_in_report() {
    let folder = stripped_program();
    let with_server = |mut command: std::process::Command, cache| {
        command.env("DEBUGINFOD_URLS", format!("file://{}", folder.path("store").display()));
        command.env("DEBUGINFOD_CACHE_PATH", folder.path(cache)).run().success()
    };
    with_server(folder.recorder(&[], &["./prog"]), "first");
    assert_named(&folder.report(&[RECORDING]));
    assert_eq!(folder.report(&[RECORDING]).rows("processes").len(), 1);

    assert!(warns_of_the_program(&folder.record(&["./prog"]).1));
    let run = with_server(folder.command(HEAPLAPSE, &["report", "--json", RECORDING]), "second");
    assert_named(&Report::parse(&run.stdout));
}

/// The name and place in the first row of the text report's table of sites.
fn top_site(folder: &Folder, flags: &[&str]) -> String {
    let text = folder.heaplapse(&[&["report", RECORDING], flags].concat()).success().stdout;
    let mut table = text.lines().skip_while(|line| !line.ends_with("  SITE"));
    let column = table.next().unwrap_or_else(|| panic!("{text}")).len() - "SITE".len();
    table.next().unwrap()[column..].to_owned()
}

#[test]
fn rust_sites_are_named_after_the_users_crate_in_every_build() {
    let folder = Folder::new();
    let dependency = "cargo-home/registry/src/index-0/loud-case-1.2.3/src";
    folder.sh(&format!("mkdir -p {dependency}"));
    folder.write(
        &format!("{dependency}/lib.rs"),
        "#[inline(never)] pub fn louder(text: &str) -> String { text[1..].to_uppercase() + \"!\" }",
    );
    folder.write(
        "app.rs",
        "#[inline(never)] fn shout(text: &str) -> usize { std::hint::black_box(loud_case::louder(text)).len() }
        fn main() { std::hint::black_box(shout(std::str::from_utf8(&[b'a'; 40_000]).unwrap())); }",
    );
    for flags in ["-C strip=debuginfo", "-C strip=debuginfo -C symbol-mangling-version=v0", "-g"] {
        folder.sh(&format!(
            "rustc -O {flags} --crate-type rlib --crate-name loud_case $PWD/{dependency}/lib.rs"
        ));
        folder.sh(&format!("rustc -O {flags} --edition 2021 --extern loud_case=libloud_case.rlib app.rs"));
        folder.record(&["./app"]).0.success();
        assert!(top_site(&folder, &[]).starts_with("app::shout "), "{flags}: {}", top_site(&folder, &[]));
    }
}

#[test]
fn an_openmp_region_has_the_name_of_its_function() {
    let source = "#include <stdlib.h>
        void *volatile sink;
        __attribute__((noinline)) void fill(void) {
            #pragma omp parallel num_threads(2)
            { sink = malloc(100000); }
        }
        int main(void) { fill(); }";
    let folder = Folder::new();
    for (file, name) in [("app.c", "fill"), ("app.cpp", "fill()")] {
        for debug in ["-g", "-g0"] {
            folder.compile_with(file, source, &format!("-fopenmp {debug}"));
            let (_, report) = folder.record(&["./app"]);
            assert_eq!(report["sites"][0]["stack"][0]["function"], name, "{file} {debug}");
        }
    }
}

#[test]
#[ignore = "needs gfortran"]
fn fortran_procedures_have_their_modules_names() {
    let source = "module mesh
          real, pointer :: cells(:)
        contains
          subroutine refine()
            allocate(cells(300000))
          end subroutine
          subroutine smooth()
            !$omp parallel num_threads(2)
            allocate(cells(50000))
            !$omp end parallel
          end subroutine
        end module
        program solver
          use mesh
          call refine()
          call smooth()
        end program";
    let folder = Folder::new();
    folder.write("app.f90", source);
    for debug in ["-g", "-g0"] {
        folder.sh(&format!("gfortran -fopenmp {debug} -o app app.f90"));
        let (_, report) = folder.record(&["./app"]);
        let names = [0, 1].map(|site| report["sites"][site]["stack"][0]["function"].clone());
        assert_eq!(names, ["mesh::refine", "mesh::smooth"], "{debug}");
    }
}

#[test]
fn flags_and_the_config_file_say_whose_code_a_header_is() {
    let folder = Folder::new();
    folder.sh("mkdir -p vcpkg_installed/include");
    folder.write(
        "vcpkg_installed/include/pool.h",
        "namespace acme { inline char *get() { return new char[900000]; } }",
    );
    let source = "#include \"vcpkg_installed/include/pool.h\"
        char *volatile sink;
        __attribute__((noinline)) void load() { sink = acme::get(); }
        int main() { load(); }";
    folder.compile("app.cpp", source);
    folder.write("own.toml", "own = 'pool\\.h$'\ndebug-dir = '.'");
    folder.write("fold.toml", "fold = ['^load$']\ndebug-dir = '/on/another/machine'");
    let summary =
        folder.heaplapse(&["record", "--config", "own.toml", "-o", RECORDING, "./app"]).success().stderr;
    assert!(summary.contains("top site acme::get"), "{summary}");
    for (flags, site) in [
        (&[][..], "load  app.cpp:3"),
        (&["--own", "^acme::"], "acme::get  pool.h:1"),
        (&["--unfold"], "acme::get  pool.h:1"),
        (&["--config", "fold.toml"], "main  app.cpp:4"),
    ] {
        assert_eq!(top_site(&folder, flags), site, "{flags:?}");
    }
    let with_variable =
        |file| folder.command(HEAPLAPSE, &["report", RECORDING]).env("HEAPLAPSE_CONFIG", file).run();
    assert!(with_variable("own.toml").success().stdout.contains("leak  acme::get"));
    assert!(with_variable("missing.toml").success().stderr.contains("warning: cannot read the config file"));
    folder.write("bad.toml", "own = '('");
    folder
        .heaplapse(&["report", RECORDING, "--config", "bad.toml"])
        .fails_with(2, "bad.toml:1: own: unclosed group");
}
