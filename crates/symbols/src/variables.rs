//! The names of a module's global and static variables.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use crate::demangle::demangle;
use crate::elf::Elf;
use crate::search::Search;
use crate::table::Table;

/// Demangling a longer name could take more stack than an ordinary thread has.
const LONGEST_DEMANGLED: usize = 400;

pub struct Variables {
    table: Option<Table>,
    /// By where each starts. An array may be asked for a million times.
    names: HashMap<u64, Option<Rc<str>>>,
}

impl Variables {
    /// From the module's own symbol table or, if it is stripped, from its debug file's.
    pub fn read(file: Arc<File>, path: &Path, search: &Search) -> Self {
        let table = Elf::from_file(file, path).and_then(|own| {
            if own.has_symtab() {
                return Table::of_variables(&own);
            }
            let separate = search.debug_file(path, &own.build_id, own.debuglink(), None);
            Table::of_variables(separate.as_ref().filter(|file| file.has_symtab()).unwrap_or(&own))
        });
        Self { table, names: HashMap::new() }
    }

    /// The name of the one that covers a link-time address.
    pub fn at(&mut self, address: u64) -> Option<Rc<str>> {
        let table = self.table.as_ref()?;
        let name = || table.name(address).map(|name| readable(&name).into());
        self.names.entry(table.start_of(address)?).or_insert_with(name).clone()
    }
}

/// Compilers number the static variables of C functions, and those that LTO moves: `cache.0`.
fn readable(symbol: &str) -> String {
    let demangled = if symbol.len() <= LONGEST_DEMANGLED { demangle(symbol) } else { None };
    demangled.unwrap_or_else(|| symbol.split('.').find(|part| !part.is_empty()).unwrap_or(symbol).to_owned())
}
