//! Frames from DWARF: addr2line finds them, one compilation unit at a time.
//!
//! An `addr2line::Context` over a whole module parses the head of every unit before its first
//! answer: thousands in glibc, of which a program's stacks touch a few dozen. So [`units`] finds
//! the unit of an address, [`context`] shows addr2line that unit alone, and [`names`] names the
//! entries that it finds. docs/symbols.md has the measurements.

mod context;
mod names;
mod ranges;
mod split;
mod units;

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use gimli::UnitOffset;

use self::context::Context;
pub(crate) use self::names::Name;
use self::ranges::RangeMap;
use self::split::SplitFiles;
use self::units::{Unit, Units};
use crate::elf::Elf;
use crate::root::Root;
use crate::search::Search;
use crate::section::{Meter, Section};

type Sections = gimli::Dwarf<Section>;

pub(crate) struct Frame {
    pub(crate) name: Option<Name>,
    pub(crate) file: Option<String>,
    pub(crate) line: Option<u32>,
}

/// A unit in which an address has been looked up.
struct CodeUnit {
    /// The unit that holds the entries: with split DWARF, the one in the `.dwo` file.
    entries: Rc<Unit>,
    context: Context,
    names: HashMap<UnitOffset, Option<Name>>,
}

pub(crate) struct Dwarf {
    units: Units,
    split: SplitFiles,
    /// Unit offsets by address, from `.debug_aranges`.
    listed: RangeMap<usize>,
    /// The same for the units that it leaves out (clang's), found at the first miss.
    unlisted: Option<RangeMap<usize>>,
    code: HashMap<usize, Option<CodeUnit>>,
    meter: Meter,
}

impl Dwarf {
    /// `module` is the path of the module that `file` describes.
    pub(crate) fn new(file: &Elf, supplement: Option<&Elf>, module: &Path, search: &Search) -> Self {
        let meter = Meter::default();
        let mut sections = load(file, &meter, |id| Some(id.name()));
        if let Some(supplement) = supplement {
            sections.set_sup(load(supplement, &meter, |id| Some(id.name())));
        }
        let units = Units::new(sections, &meter);
        let split = SplitFiles::new(module, &file.path, search.debug_dirs(), &meter);
        Self { listed: units.listed_ranges(), units, split, unlisted: None, code: HashMap::new(), meter }
    }

    /// An estimate of the memory that dropping this gives back.
    pub(crate) fn bytes(&self) -> usize {
        self.meter.bytes()
    }

    /// Innermost first; empty where the address is not described.
    pub(crate) fn frames(&mut self, address: u64, root: Option<&Root>) -> Vec<Frame> {
        let listed: Vec<usize> = self.listed.holders(address).copied().collect();
        if let Some(frames) = listed.into_iter().find_map(|unit| self.frames_in(unit, address, root)) {
            return frames;
        }
        let unlisted = self.unlisted.get_or_insert_with(|| self.units.ranges_beyond(&self.listed));
        let unlisted: Vec<usize> = unlisted.holders(address).copied().collect();
        unlisted.into_iter().find_map(|unit| self.frames_in(unit, address, root)).unwrap_or_default()
    }

    fn frames_in(&mut self, offset: usize, address: u64, root: Option<&Root>) -> Option<Vec<Frame>> {
        let code = self.code.entry(offset).or_insert_with(|| {
            let unit = self.units.at(offset)?;
            let split = self.split.unit_for(&unit, root);
            let context = Context::new(&unit, split.as_ref())?;
            let entries = split.map_or(unit, Rc::new);
            self.meter.add(entries.parsed.header.length_including_self());
            Some(CodeUnit { entries, context, names: HashMap::new() })
        });
        let CodeUnit { entries, context, names } = code.as_mut()?;

        let mut frames = Vec::new();
        for found in context.frames(address) {
            let name = found.dw_die_offset.and_then(|entry| {
                let name = names.entry(entry).or_insert_with(|| {
                    let name = names::of(&self.units, entries, entry);
                    self.meter.add(name.as_ref().map_or(0, |name| name.text.len()));
                    name
                });
                name.clone()
            });
            let (file, line) = found.location.map_or((None, None), |at| (at.file.map(tidy), at.line));
            if found.dw_die_offset.is_some() || file.is_some() {
                frames.push(Frame { name, file, line });
            }
        }
        Some(frames).filter(|frames| !frames.is_empty())
    }
}

fn load(file: &Elf, meter: &Meter, name: fn(gimli::SectionId) -> Option<&'static str>) -> Sections {
    let Ok(sections) = Sections::load(|id| {
        let section = name(id).and_then(|name| file.section(name, meter));
        Ok::<_, std::convert::Infallible>(section.unwrap_or_default())
    });
    sections
}

/// Drops `.` and resolves `..`, so that one file has one spelling.
fn tidy(path: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in path.split('/').filter(|&part| !part.is_empty() && part != ".") {
        if part == ".." && parts.last().is_some_and(|&last| last != "..") {
            parts.pop();
        } else {
            parts.push(part);
        }
    }
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, parts.join("/"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn paths_have_one_spelling() {
        assert_eq!(super::tidy("./csu/../sysdeps/./nptl//start.h"), "sysdeps/nptl/start.h");
        assert_eq!(super::tidy("/usr/lib/gcc/../../include/vector"), "/usr/include/vector");
        assert_eq!(super::tidy("../../src/a.c"), "../../src/a.c");
    }
}
