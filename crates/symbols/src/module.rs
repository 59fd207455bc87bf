//! One module's names, from the best source that there is for each address.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use heaplapse_format::{Module, Symbol, Warning, WarningKind};

use crate::crates::Crates;
use crate::demangle::{demangle, demangle_or_keep, is_mangled, rust_symbol};
use crate::dwarf::{Dwarf, Name};
use crate::elf::Elf;
use crate::root::Root;
use crate::search::{Search, hex};
use crate::table::Table;

/// Parsed DWARF beyond this is dropped and read again as needed.
const MAX_DWARF_BYTES: usize = 32 << 20;
const RUNTIMES: [&str; 8] =
    ["ld", "libc", "libdl", "libpthread", "libgcc_s", "libstdc++", "libc++", "libc++abi"];

pub struct ModuleSymbols {
    module: Module,
    /// The module's own file, or what became of it.
    file: Result<Elf, &'static str>,
    tables: Vec<Table>,
    root: Option<Arc<Root>>,
    /// Looked for at the first address: most modules are in no stack.
    debug: Option<DebugFiles>,
    dwarf: Option<Dwarf>,
    /// Read at the first Rust function that has no source file.
    crates: Option<Crates>,
}

struct DebugFiles {
    separate: Option<Elf>,
    supplement: Option<Elf>,
}

impl ModuleSymbols {
    /// Reads the symbol table of `file`, unless that is another build than `module`.
    pub fn new(module: Module, file: Option<Arc<File>>) -> Self {
        let file = file.ok_or("its file is gone").and_then(|file| {
            let file = Elf::from_file(file, Path::new(&module.path)).ok_or("its file is damaged")?;
            let is_same_build = module.build_id.is_empty() || file.build_id == module.build_id;
            if is_same_build { Ok(file) } else { Err("its file is now another build") }
        });
        let tables = file.iter().filter_map(Table::read).collect();
        Self { module, file, tables, root: None, debug: None, dwarf: None, crates: None }
    }

    /// Where the program's own files are, for debug files that are yet to be looked for.
    pub fn set_root(&mut self, root: Option<Arc<Root>>) {
        self.root = root;
    }

    pub fn path(&self) -> &str {
        &self.module.path
    }

    /// Whether the module's own file was usable, and still is.
    pub fn has_file(&self) -> bool {
        self.file.as_ref().is_ok_and(Elf::is_unchanged)
    }

    /// The frames at a link-time address, innermost first. Empty where nothing is known.
    pub fn symbols(&mut self, address: u64, search: &Search) -> Vec<Symbol> {
        // Damaged DWARF can overflow the parsers' arithmetic, which must not end a recording.
        let symbols = catch_unwind(AssertUnwindSafe(|| self.look_up(address, search)));
        if symbols.is_err() || self.cached_bytes() > MAX_DWARF_BYTES {
            self.drop_cache();
        }
        symbols.unwrap_or_default()
    }

    /// About how much memory [`Self::drop_cache`] would give back.
    pub fn cached_bytes(&self) -> usize {
        self.dwarf.as_ref().map_or(0, Dwarf::bytes)
    }

    pub fn drop_cache(&mut self) {
        self.dwarf = None;
    }

    /// Whether a nameless frame of this module is worth a [`Self::warning`].
    pub fn needs_names(&self) -> bool {
        !self.has_debug_package() && !self.is_runtime()
    }

    /// The runtimes are stripped on most machines and in every stack, but the calls into them have names.
    fn is_runtime(&self) -> bool {
        let name = self.module.path.rsplit('/').next().unwrap_or_default();
        let is_named = |stem: &&str| name.strip_prefix(stem).is_some_and(|rest| rest.starts_with(['.', '-']));
        RUNTIMES.iter().any(is_named) && self.has_file()
    }

    /// What a debug package leaves nameless are stubs in assembly, and the user can do nothing about those.
    fn has_debug_package(&self) -> bool {
        let separate = self.debug.as_ref().and_then(|debug| debug.separate.as_ref());
        separate.is_some_and(|file| file.has_symtab() && file.has_dwarf() && file.is_unchanged())
    }

    /// What to tell the user where frames of this module stay nameless.
    pub fn warning(&self, search: &Search) -> Warning {
        let cause = match &self.file {
            Ok(file) if !file.is_unchanged() => "its file was overwritten",
            Ok(file) if file.has_symtab() => "its symbols don't cover them",
            Ok(_) => "it is stripped",
            Err(cause) => cause,
        };
        let advice = if self.module.build_id.is_empty() {
            "Build it with -g, keep its file, and record again".to_owned()
        } else {
            let id = hex(&self.module.build_id);
            format!(
                "Install its debug package and record again, or pass --debug-dir with a folder that holds build {id}"
            )
        };
        let mut message = format!("some frames in {} have no name: {cause}. {advice}", self.module.path);
        if let Some(failure) = search.failure() {
            message += &format!(" ({failure})");
        }
        Warning::new(WarningKind::NoSymbols, message)
    }

    fn look_up(&mut self, address: u64, search: &Search) -> Vec<Symbol> {
        let root = self.root.clone();
        let frames = self.dwarf(search).map(|dwarf| dwarf.frames(address, root.as_deref()));
        let mut frames = frames.unwrap_or_default();
        let outermost = frames.pop();
        let mut symbols: Vec<Symbol> = frames
            .into_iter()
            .map(|frame| Symbol {
                function: frame.name.map(|name| name.text),
                file: frame.file,
                line: frame.line,
            })
            .collect();
        let (name, file, line) = outermost.map_or((None, None, None), |it| (it.name, it.file, it.line));
        let function = self.function(address, name);
        let file = file.or_else(|| self.crate_folder(address, function.as_deref()?));
        if function.is_some() || file.is_some() || !symbols.is_empty() {
            symbols.push(Symbol { function, file, line });
        }
        symbols
    }

    /// Stands for the source file of a dependency's function, and so tells it from the program's own.
    fn crate_folder(&mut self, address: u64, function: &str) -> Option<String> {
        rust_symbol(&self.tables.iter().find_map(|table| table.name(address))?)?;
        let file = self.file.as_ref().ok()?;
        let crates = self.crates.get_or_insert_with(|| Crates::read(file).unwrap_or_default());
        crates.folder_of(function).map(String::from)
    }

    /// The table's name wins where it is fuller (C++) or the public one (`fopen`, not `_IO_new_fopen`).
    fn function(&self, address: u64, described: Option<Name>) -> Option<String> {
        let listed = || self.tables.iter().find_map(|table| table.name(address));
        match described {
            None => listed().map(|name| demangle_or_keep(&name)),
            Some(name) if name.is_demangled => Some(name.text),
            Some(name) => listed()
                .filter(|listed| is_mangled(listed) || name.text.starts_with('_'))
                .and_then(|listed| demangle(&listed))
                .or(Some(name.text)),
        }
    }

    fn dwarf(&mut self, search: &Search) -> Option<&mut Dwarf> {
        if self.dwarf.is_none() {
            let own = self.file.as_ref().ok();
            let path = Path::new(&self.module.path);
            let root = self.root.as_deref();
            let debug = self.debug.get_or_insert_with(|| {
                let described = own.filter(|own| own.has_dwarf() && own.is_unchanged());
                let build_id = own.map_or(&self.module.build_id, |own| &own.build_id);
                let separate = match described {
                    Some(_) => None,
                    None => search.debug_file(path, build_id, own.and_then(Elf::debuglink), root),
                };
                match separate.as_ref().filter(|file| file.has_symtab()).and_then(Table::read) {
                    Some(full) => self.tables.insert(0, full),
                    None => self.tables.extend(own.and_then(|own| Table::read(&own.mini_debug_info()?))),
                }
                let supplement =
                    separate.as_ref().or(described).and_then(|file| search.supplement(file, root));
                DebugFiles { separate, supplement }
            });
            let file = debug.separate.as_ref().or(own).filter(|file| file.has_dwarf())?;
            self.dwarf = Some(Dwarf::new(file, debug.supplement.as_ref(), path, search));
        }
        self.dwarf.as_mut()
    }
}
