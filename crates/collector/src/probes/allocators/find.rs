//! Finds the allocators among a module's symbols, and all their entry points.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr;

use heaplapse_shm::patch::{Action, MAX_MAPPERS};
use heaplapse_symbols::{Definition, Definitions};
use rustc_hash::FxHashMap;

use super::families::{self, Call, FAMILIES, Family, JEMALLOC, MIMALLOC};

pub(super) struct Entry<'a> {
    pub(super) function: &'a Definition,
    pub(super) call: Call,
    /// What the compiler has split off it, such as `mi_free.cold`.
    pub(super) parts: Vec<&'a Definition>,
}

pub(super) struct Found<'a> {
    pub(super) family: &'static Family,
    /// By address.
    pub(super) entries: BTreeMap<u64, Entry<'a>>,
    /// A name that stands for two functions, or one whose function has two meanings.
    pub(super) ambiguous: Option<&'a str>,
    pub(super) helper: Option<u64>,
    pub(super) mappers: Vec<&'a Definition>,
}

struct Table<'a> {
    all: &'a Definitions,
    /// Under each name, also the parts that have been split off.
    by_name: FxHashMap<&'a str, Vec<&'a Definition>>,
}

pub(super) fn allocators(all: &Definitions) -> Vec<Found<'_>> {
    let mut table = Table { all, by_name: FxHashMap::default() };
    for definition in &all.found {
        table
            .by_name
            .entry(definition.name.split('.').next().unwrap_or_default())
            .or_default()
            .push(definition);
    }
    let mut allocators: Vec<Found> = Vec::new();
    for family in FAMILIES {
        if ptr::eq(family, &MIMALLOC) && table.has(families::PYTHON_SIGN) {
            continue;
        }
        for found in table.prefixes(family).into_iter().filter_map(|prefix| table.allocator(family, prefix)) {
            // One allocator may go by two prefixes.
            let shares = |known: &&mut Found| found.entries.keys().any(|at| known.entries.contains_key(at));
            match allocators.iter_mut().find(shares) {
                Some(known) => known.entries.extend(found.entries),
                None => allocators.push(found),
            }
        }
    }
    allocators
}

impl<'a> Table<'a> {
    fn named(&self, name: &str) -> std::vec::IntoIter<&'a Definition> {
        self.by_name.get(name).cloned().unwrap_or_default().into_iter()
    }

    fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    fn address_of(&self, name: &str) -> Option<u64> {
        self.named(name).find(|found| found.is_function && found.name == name).map(|found| found.address)
    }

    /// Those that two of the family's signs have.
    fn prefixes(&self, family: &Family) -> BTreeSet<&'a str> {
        let mut once = BTreeSet::new();
        let signs = family.signs.split_whitespace();
        let prefixes =
            signs.flat_map(|sign| self.by_name.keys().filter_map(move |name| name.strip_suffix(sign)));
        prefixes.filter(|prefix| !once.insert(*prefix)).collect()
    }

    fn allocator(&self, family: &'static Family, prefix: &str) -> Option<Found<'a>> {
        let is_exported = |name| self.has(&format!("{prefix}{name}"));
        if !self.all.has_locals && !family.exports.split_whitespace().all(is_exported) {
            return None;
        }
        let mut tables: Vec<_> = family.calls.iter().map(|&calls| (prefix, calls)).collect();
        // The allocator's code is inlined into these, if they are its own.
        if ptr::eq(family, &MIMALLOC) && self.is_alias("free", &format!("{prefix}mi_free")) {
            tables.extend(
                [families::STANDARD, families::OVERRIDES, families::OPERATORS].map(|calls| ("", calls)),
            );
        } else if ptr::eq(family, &JEMALLOC) && self.has_operators_of_jemalloc(prefix) {
            tables.push(("", families::OPERATORS));
        }

        let is_mapper = |found: &&Definition| {
            found.is_function && family.mappers.split_whitespace().any(|part| found.name.contains(part))
        };
        let mut found = Found {
            family,
            entries: BTreeMap::new(),
            ambiguous: None,
            helper: self.address_of(&format!("{prefix}{}", family.helper)),
            mappers: self.all.found.iter().filter(is_mapper).take(MAX_MAPPERS).collect(),
        };
        for (prefix, calls) in tables {
            for (call, names) in calls {
                names
                    .split_whitespace()
                    .for_each(|name| self.add(&mut found, &format!("{prefix}{name}"), *call));
            }
        }
        let refills =
            family.refill.split_whitespace().flat_map(|name| self.named(&format!("{prefix}{name}")));
        // A clone is called as the function is, but a part that has been split off is jumped into.
        for function in
            refills.filter(|it| it.is_function && !it.name.contains(".cold") && !it.name.contains(".part"))
        {
            let entry = Entry { function, call: (Action::Refill, 0), parts: Vec::new() };
            found.entries.entry(function.address).or_insert(entry);
        }
        let has = |action| found.entries.values().any(|entry| entry.call.0 == action);
        (has(Action::Free) && (has(Action::Allocate) || has(Action::AllocateEach))).then_some(found)
    }

    fn is_alias(&self, name: &str, other: &str) -> bool {
        self.address_of(name).is_some_and(|address| self.address_of(other) == Some(address))
    }

    fn has_operators_of_jemalloc(&self, prefix: &str) -> bool {
        if self.all.has_locals {
            self.by_name.keys().any(|name| name.starts_with(families::JEMALLOC_OPERATORS_SIGN))
        } else {
            prefix.is_empty()
        }
    }

    fn add(&self, found: &mut Found<'a>, name: &str, call: Call) {
        let functions = self.named(name).filter(|found| found.is_function);
        let (whole, parts): (Vec<_>, Vec<_>) = functions.partition(|found| found.name == name);
        let Some(&function) = whole.first() else { return };
        let entry =
            found.entries.entry(function.address).or_insert(Entry { function, call, parts: Vec::new() });
        entry.parts.extend(parts);
        if entry.call != call || whole.iter().any(|other| other.address != function.address) {
            found.ambiguous = Some(&function.name);
        }
    }
}
