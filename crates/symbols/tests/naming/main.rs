//! Names addresses in programs that real compilers and linkers made.

mod damage;
mod debug_files;
mod debuginfod;
mod frames;
mod roots;
mod server;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use heaplapse_format::{Module, Symbol};
use heaplapse_symbols::{ModuleSymbols, Search, open_regular};

/// `mark` prints the link-time address inside each call to it.
const MARK: &str = r#"
#include <stdio.h>
extern char __ehdr_start;
__attribute__((noinline)) void mark(void) {
    printf("%ld\n", (long)((char *)__builtin_return_address(0) - 1 - &__ehdr_start));
}
"#;

const INLINING: &str = r#"
#include "mark.h"
#line 1
static inline __attribute__((always_inline)) void inner(void) { mark(); }
static inline __attribute__((always_inline)) void middle(void) { inner(); }
__attribute__((noinline)) void host(void) { middle(); }
int main(void) { host(); return 0; }
"#;
const INLINED_FRAMES: [&str; 3] = ["inner prog.c:1", "middle prog.c:2", "host prog.c:3"];
const CC: &str = "cc -O2 -g -fPIE -pie -fno-optimize-sibling-calls -Wl,--build-id -o prog prog.c";

/// `./prog` in a temporary folder.
struct Program {
    folder: tempfile::TempDir,
    module: Module,
    marks: Vec<u64>,
}

impl Program {
    fn build(file: &str, source: &str, script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut program = Self { folder, module: Module::default(), marks: Vec::new() };
        fs::write(program.path("mark.h"), MARK).unwrap();
        fs::write(program.path(file), source).unwrap();
        program.sh(script);
        program.marks = program.sh("./prog").lines().map(|line| line.parse().unwrap()).collect();
        let id = program.sh("readelf -n prog | sed -n 's/.*Build ID: //p'");
        let bytes = (0..id.len() / 2).map(|at| u8::from_str_radix(&id[2 * at..][..2], 16).unwrap());
        program.module =
            Module { path: program.path("prog").display().to_string(), build_id: bytes.collect() };
        program
    }

    /// [`INLINING`], where `more` goes on from the compiler's command line.
    fn inlining(more: &str) -> Self {
        Self::build("prog.c", INLINING, &format!("{CC} {more}"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn sh(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(&self.folder).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn open(&self) -> ModuleSymbols {
        ModuleSymbols::new(self.module.clone(), open_regular(&self.path("prog")).map(Arc::new))
    }

    /// The frames at the first mark.
    fn frames(&self) -> Vec<String> {
        self.frames_with(&no_search())
    }

    fn frames_with(&self, search: &Search) -> Vec<String> {
        shown(self.open().symbols(self.marks[0], search))
    }

    fn all_functions(&self) -> Vec<Vec<String>> {
        let mut module = self.open();
        let symbols = self.marks.iter().map(|&mark| module.symbols(mark, &no_search()));
        symbols.map(|symbols| symbols.into_iter().map(|symbol| symbol.function.unwrap()).collect()).collect()
    }
}

fn no_search() -> Search {
    Search::new(Vec::new(), None)
}

/// `function file:line`, or the function alone.
fn shown(symbols: Vec<Symbol>) -> Vec<String> {
    let show = |symbol: Symbol| {
        let function = symbol.function.unwrap_or("?".into());
        let Some(file) = symbol.file else { return function };
        format!("{function} {}:{}", file.rsplit('/').next().unwrap(), symbol.line.unwrap_or(0))
    };
    symbols.into_iter().map(show).collect()
}
