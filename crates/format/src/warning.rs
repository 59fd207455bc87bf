//! The kinds of warning. A new one is a line here, and a row of the table in docs/limits.md.

use crate::Warning;

macro_rules! kinds {
    ($($(#[$meaning:meta])+ $kind:ident = $name:literal,)*) => {
        /// What a [`Warning`] is about. A later release may write kinds that are not here.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum WarningKind {
            $($(#[$meaning])+ $kind,)*
        }

        impl WarningKind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            /// As in [`Warning::kind`], files and JSON.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

kinds! {
    /// A program is statically linked, so its heap was not seen.
    Static = "static",
    /// A program runs with other privileges, so its heap was not seen.
    Setuid = "setuid",
    /// A program is built for 32 bits, so its heap was not seen.
    ThirtyTwoBit = "32-bit",
    /// A program is built for another processor or C library, so its heap was not seen.
    Foreign = "foreign",
    /// A program has a sanitizer's allocator, so its heap was not seen.
    Sanitizer = "sanitizer",
    /// A program could not reach the recorder's file or the collector.
    Unreachable = "unreachable",
    /// A program's sandbox forbids calls that the recorder needs.
    Sandbox = "sandbox",
    /// A program is in the recording of an inner `record`.
    Nested = "nested",
    /// A program ended before the recorder started.
    NotLoaded = "not-loaded",
    /// A process was attached to, so its older blocks are missing.
    Attached = "attached",
    /// An allocator bypasses the hooks.
    Allocator = "allocator",
    /// A Python interpreter's frames or objects were not seen.
    Python = "python",
    /// Resident memory is far above what was seen.
    Resident = "resident",
    /// A module's frames have no names.
    NoSymbols = "no-symbols",
    /// Some stacks lack their outer frames.
    CutStacks = "cut-stacks",
    /// Some I/O was not counted, or not by its file.
    Io = "io",
    /// A scan for lost blocks could not be made or trusted, or may have missed some.
    Scan = "scan",
    /// The files of a cgroup cannot be read, so its limit and its kills are unknown.
    Cgroup = "cgroup",
    /// Old time has been thinned.
    Coarse = "coarse",
    /// A limit was reached.
    Limit = "limit",
    /// A part of the run is lost: a file is damaged, or a program wrote over the recorder's memory.
    Damaged = "damaged",
    /// An input of a merge was left out.
    Skipped = "skipped",
    /// The inputs of a merge differ in what they measured, so the result has less detail than some.
    Mixed = "mixed",
    /// The scope of a query holds nothing, or does not apply to some figures. It is never stored.
    Scope = "scope",
}

impl Warning {
    pub fn new(kind: WarningKind, message: impl Into<String>) -> Self {
        Self { kind: kind.name().into(), message: message.into() }
    }

    pub fn is(&self, kind: WarningKind) -> bool {
        self.kind == kind.name()
    }

    /// Whether a part of the run is missing, such as an input of a merge, so that totals are too low.
    pub fn is_about_missing_part(&self) -> bool {
        self.is(WarningKind::Damaged) || self.is(WarningKind::Skipped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_kind_and_no_other() {
        let page = include_str!("../../../docs/limits.md");
        let table = page.lines().skip_while(|line| !line.starts_with("| Kind |"));
        let first_cells = table.map_while(|row| row.strip_prefix('|')?.split('|').next());
        let mut listed: Vec<_> = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
        let mut kinds: Vec<_> = WarningKind::ALL.iter().map(|kind| kind.name()).collect();
        listed.sort_unstable();
        kinds.sort_unstable();
        assert_eq!(listed, kinds);
    }
}
