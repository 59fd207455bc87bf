//! What the end-to-end tests share: a folder to build and run programs in, and their reports.
//!
//! ```ignore
//! let folder = Folder::new();
//! folder.compile("prog.c", "#include <stdlib.h>\nint main(void) { return !malloc(7); }");
//! let (run, report) = folder.record(&["./prog"]);
//! assert_eq!((run.code, report.site("main", "leaked_bytes")), (0, 7));
//! ```

#![allow(dead_code, unused_imports)]

mod browser;
mod report;
mod run;
mod terminal;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub(crate) use browser::{Browser, browser_flags};
pub(crate) use report::{Report, is_function, number};
pub(crate) use run::{Finished, Run, Running, wait_until};
pub(crate) use terminal::Terminal;

pub(crate) const HEAPLAPSE: &str = env!("CARGO_BIN_EXE_heaplapse");
/// The file that [`Folder::record`] writes.
pub(crate) const RECORDING: &str = "out.lapse";

/// Optimised and without frame pointers, yet every call in the source stays a call.
const C_FLAGS: &str = "-O2 -g -fomit-frame-pointer -fno-builtin -fno-optimize-sibling-calls -pthread";

/// A path below the top of the repository.
pub(crate) fn project_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

/// A temporary folder. Commands run in it, and relative names are below it.
pub(crate) struct Folder(tempfile::TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir_in(std::env::temp_dir().canonicalize().unwrap()).unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// Builds `NAME.c`, `NAME.cpp` or `NAME.rs` as the program `./NAME`.
    pub(crate) fn compile(&self, file: &str, source: &str) {
        self.compile_with(file, source, "");
    }

    /// `flags` are shell words, and come last: `-static`, `-shared -fPIC`, `-ljemalloc`.
    pub(crate) fn compile_with(&self, file: &str, source: &str, flags: &str) {
        self.write(file, source);
        let (program, compiler) = match file.rsplit_once('.') {
            Some((program, "c")) => (program, format!("cc {C_FLAGS}")),
            Some((program, "cpp")) => (program, format!("c++ -std=c++17 {C_FLAGS}")),
            Some((program, "rs")) => (program, "rustc --edition 2021 -C opt-level=1 -g".into()),
            _ => panic!("{file} is not C, C++ or Rust"),
        };
        self.sh(&format!("{compiler} -o '{program}' '{file}' {flags}"));
    }

    /// Builds a file of `samples/`, such as `leak.c`, as `./leak`.
    pub(crate) fn compile_sample(&self, file: &str) {
        self.compile(file, &fs::read_to_string(project_path("samples").join(file)).unwrap());
    }

    /// A command that the developer's own settings don't reach. Start it with [`Run`].
    pub(crate) fn command(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.0.path());
        command.env_remove("DEBUGINFOD_URLS").env_remove("HEAPLAPSE_CONFIG");
        command
    }

    /// Runs a script that must succeed, and returns its stdout. `$HEAPLAPSE` is the binary.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        self.command("sh", &["-ec", script]).env("HEAPLAPSE", HEAPLAPSE).run().success().stdout
    }

    #[track_caller]
    pub(crate) fn heaplapse(&self, args: &[&str]) -> Finished {
        self.command(HEAPLAPSE, args).run()
    }

    /// `heaplapse record -o out.lapse FLAGS -- COMMAND`, not yet started.
    pub(crate) fn recorder(&self, flags: &[&str], command: &[&str]) -> Command {
        self.command(HEAPLAPSE, &[&["record", "-o", RECORDING], flags, &["--"], command].concat())
    }

    /// `heaplapse ARGS` that SIGINT can end, even where the tests run as a background job, which ignores it.
    pub(crate) fn interruptible(&self, args: &[&str]) -> Command {
        self.command("env", &[&["--default-signal=INT", HEAPLAPSE], args].concat())
    }

    #[track_caller]
    pub(crate) fn record(&self, command: &[&str]) -> (Finished, Report) {
        self.record_with(&[], command)
    }

    #[track_caller]
    pub(crate) fn record_with(&self, flags: &[&str], command: &[&str]) -> (Finished, Report) {
        let run = self.recorder(flags, command).run();
        assert!(self.path(RECORDING).exists(), "no recording: {run:?}");
        (run, self.report(&[RECORDING]))
    }

    /// `heaplapse report --json ARGS`, which must succeed.
    #[track_caller]
    pub(crate) fn report(&self, args: &[&str]) -> Report {
        Report::parse(&self.heaplapse(&[&["report", "--json"], args].concat()).success().stdout)
    }
}
