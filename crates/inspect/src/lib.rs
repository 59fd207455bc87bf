//! Tells whether the recorder can be preloaded into a program, and how its environment must change.
//!
//! `record` and the recorder's `exec` hooks both ask here, so that they decide alike.

#![cfg_attr(not(test), no_std)]

mod elf;
pub mod launcher;
pub mod preload;
pub mod seccomp;

pub use elf::{gnu_hash, sysv_hash};

/// Why a program runs without the recorder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Obstacle {
    Static = 1,
    /// Set-user-id, set-group-id or file capabilities: the loader ignores the preload.
    Privileged,
    ThirtyTwoBit,
    /// Another processor's program, or one for another C library.
    Foreign,
    Sanitizer,
    /// The new image could not read the recorder's file, or should not trust it.
    Unreachable,
    /// A seccomp filter would kill the new image for the recorder's calls.
    Sandboxed,
    /// Another `heaplapse record` records it.
    Nested,
    /// The recorder could not make or hand over its shared memory.
    NoResources,
    /// Nothing spoke against it, but it did not announce itself.
    NeverLoaded,
}

impl Obstacle {
    pub fn from_number(number: u64) -> Option<Self> {
        use Obstacle::*;
        [Static, Privileged, ThirtyTwoBit, Foreign, Sanitizer, Unreachable, Sandboxed, Nested, NoResources]
            .into_iter()
            .find(|&obstacle| obstacle as u64 == number)
    }

    /// Whether the preload does no harm there, and so can stay for the program's children.
    pub fn tolerates_preload(self) -> bool {
        self == Self::Static
    }

    /// The same for a program with these arguments. Without the recorder inside it, nothing would keep a
    /// launcher from passing the variables on.
    pub fn keeps_variables<'a>(self, arguments: impl Iterator<Item = &'a [u8]> + Clone) -> bool {
        self.tolerates_preload() && !launcher::is_launcher(arguments)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program<'a> {
    /// Nothing speaks against the preload.
    Recordable,
    Blocked(Obstacle),
    /// The kernel runs this interpreter in its place.
    Script(&'a [u8]),
}

/// How many interpreters the kernel follows.
pub const MAX_SCRIPT_DEPTH: usize = 5;

/// Looks at a program's file, of which only a few pages are touched.
pub fn inspect(file: &[u8]) -> Program<'_> {
    match file.strip_prefix(b"#!") {
        Some(line) => {
            let line = line[..line.len().min(254)].trim_ascii_start();
            Program::Script(line.split(|byte| b" \t\n\0".contains(byte)).next().unwrap_or_default())
        }
        None => elf::obstacle(file).map_or(Program::Recordable, Program::Blocked),
    }
}

/// Whether running a file with this `st_mode`, owner and group changes who the process is.
pub fn changes_identity(mode: u32, owner: (u32, u32), real_ids: (u32, u32)) -> bool {
    const SET_USER: u32 = 0o4000;
    const SET_GROUP_AND_EXECUTABLE: u32 = 0o2010;
    (mode & SET_USER != 0 && owner.0 != real_ids.0)
        || (mode & SET_GROUP_AND_EXECUTABLE == SET_GROUP_AND_EXECUTABLE && owner.1 != real_ids.1)
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// Whether a library is a sanitizer's runtime with its own allocator, which insists on coming first.
fn is_sanitizer(path: &[u8]) -> bool {
    let name = file_name(path);
    let name = name.strip_prefix(b"libclang_rt.").or_else(|| name.strip_prefix(b"lib")).unwrap_or_default();
    ["asan", "tsan", "lsan", "msan", "hwasan"]
        .iter()
        .any(|sanitizer| matches!(name.strip_prefix(sanitizer.as_bytes()), Some([b'.' | b'-', ..])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_names_its_interpreter() {
        assert_eq!(inspect(b"#! /usr/bin/env python3\nprint()"), Program::Script(b"/usr/bin/env"));
        assert_eq!(inspect(b"#!/bin/sh"), Program::Script(b"/bin/sh"));
        assert_eq!(inspect(b"echo no interpreter line"), Program::Recordable);
    }

    #[test]
    fn no_cut_of_a_real_program_is_taken_for_a_sanitizer() {
        let program = std::fs::read("/bin/sh").unwrap();
        assert_eq!(inspect(&program), Program::Recordable);
        for length in (0..program.len()).step_by(97) {
            assert_ne!(inspect(&program[..length]), Program::Blocked(Obstacle::Sanitizer));
        }
    }

    #[test]
    fn only_sanitizers_with_an_allocator_count() {
        assert!(is_sanitizer(b"libasan.so.8"));
        assert!(is_sanitizer(b"/usr/lib/libclang_rt.tsan-x86_64.so"));
        assert!(!is_sanitizer(b"libubsan.so.1"));
        assert!(!is_sanitizer(b"libasana.so"));
    }
}
