//! The qualified name of a function's entry.
//!
//! gcc gives no linkage name to lambdas and to functions in anonymous namespaces, and their plain
//! name (`operator()`) says little. So those are qualified by the scopes around their declaration.

use std::rc::Rc;

use gimli::{DebuggingInformationEntry, DwAt, Reader, UnitOffset};

use super::units::{Unit, Units};
use crate::demangle::{bounded, demangle, demangle_or_keep, is_mangled};
use crate::section::Section;
use crate::source_names::outlined_from;

/// How many references and scopes are followed for one name. Damaged entries may form a cycle.
const MAX_STEPS: u32 = 64;

#[derive(Clone)]
pub(crate) struct Name {
    pub(crate) text: String,
    /// Whether it came from a mangled name, which no symbol table can improve on.
    pub(crate) is_demangled: bool,
}

/// The namespaces, types and functions of a unit, each with its enclosing one, sorted by offset.
pub(super) struct Scopes(Vec<(UnitOffset, UnitOffset)>);

impl Scopes {
    fn read(unit: &Unit) -> gimli::Result<Self> {
        let mut parents = Vec::new();
        let mut open: Vec<(isize, UnitOffset)> = Vec::new();
        let mut entries = unit.parsed.entries_raw(None)?;
        while !entries.is_empty() {
            let (entry, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(abbreviation.attributes())?;
            while open.pop_if(|(scope_depth, _)| *scope_depth >= depth).is_some() {}
            if matches!(
                abbreviation.tag(),
                gimli::DW_TAG_namespace
                    | gimli::DW_TAG_module
                    | gimli::DW_TAG_class_type
                    | gimli::DW_TAG_structure_type
                    | gimli::DW_TAG_union_type
                    | gimli::DW_TAG_subprogram
            ) {
                parents.extend(open.last().map(|&(_, parent)| (entry, parent)));
                open.push((depth, entry));
            }
        }
        Ok(Self(parents))
    }

    fn parent(&self, entry: UnitOffset) -> Option<UnitOffset> {
        self.0.binary_search_by_key(&entry, |&(entry, _)| entry).ok().map(|index| self.0[index].1)
    }
}

pub(super) fn of(units: &Units, unit: &Rc<Unit>, entry: UnitOffset) -> Option<Name> {
    name(units, unit, entry, &mut { MAX_STEPS })
}

fn name(units: &Units, unit: &Rc<Unit>, offset: UnitOffset, steps: &mut u32) -> Option<Name> {
    *steps = steps.checked_sub(1)?;
    let entry = unit.parsed.entry(offset).ok()?;
    let linkage = string(unit, &entry, gimli::DW_AT_linkage_name)
        .or_else(|| string(unit, &entry, gimli::DW_AT_MIPS_linkage_name));
    if let Some(text) = linkage.as_deref().filter(|name| is_mangled(name)).and_then(demangle) {
        return Some(Name { text, is_demangled: true });
    }
    let declared = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification].into_iter().find_map(|link| {
        let (unit, entry) = units.follow(unit, entry.attr_value(link).ok()??)?;
        name(units, &unit, entry, steps)
    });
    if declared.is_some() {
        return declared;
    }

    let own = match (string(unit, &entry, gimli::DW_AT_name), entry.tag()) {
        (Some(name), _) => name,
        (None, gimli::DW_TAG_namespace) => "(anonymous namespace)".into(),
        (None, gimli::DW_TAG_class_type | gimli::DW_TAG_structure_type) => "{unnamed type}".into(),
        (None, _) => linkage?,
    };
    let scopes = unit.scopes.get_or_init(|| Scopes::read(unit).unwrap_or(Scopes(Vec::new())));
    let text = match scopes.parent(offset).and_then(|parent| name(units, unit, parent, steps)) {
        // gcc describes an OpenMP region as a function within its own.
        Some(scope) if outlined_from(&own).is_some() => return Some(scope),
        Some(scope) if own.starts_with("operator()") && scope.text.ends_with("{unnamed type}") => {
            bounded(&format!("{}{{lambda}}::{own}", scope.text.trim_end_matches("{unnamed type}")))
        }
        Some(scope) => bounded(&format!("{}::{own}", scope.text)),
        None => demangle_or_keep(&own),
    };
    Some(Name { text, is_demangled: false })
}

fn string(unit: &Unit, entry: &DebuggingInformationEntry<'_, '_, Section>, name: DwAt) -> Option<String> {
    let string = unit.get().attr_string(entry.attr_value(name).ok()??).ok()?;
    Some(string.to_string_lossy().ok()?.into_owned()).filter(|string| !string.is_empty())
}
