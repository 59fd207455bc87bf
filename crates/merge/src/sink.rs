//! The merged recording while it is written, with each module, frame, stack and endpoint defined once.

use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, Hash};
use std::io::{self, Write};

use heaplapse_format::extras::{Extra, Kind, ModuleLanguage};
use heaplapse_format::{
    End, Endpoint, EndpointId, Location, LocationId, Module, ModuleId, Names, Process, ProcessId, Record,
    Stack, StackId, Symbol, Thread, ThreadId, Warning, Writer,
};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::memory::JobMemory;

/// Hosts may keep one library at different paths, and different libraries at one path.
#[derive(PartialEq, Eq, Hash)]
enum ModuleKey {
    BuildId(Vec<u8>),
    Path(String),
}

pub(crate) struct Sink<W: Write> {
    pub(crate) writer: Writer<W>,
    /// The process of each thread.
    pub(crate) owners: Vec<ProcessId>,
    pub(crate) memory: JobMemory,
    processes: u32,
    modules: FxHashMap<ModuleKey, u32>,
    locations: FxHashMap<Location, u32>,
    stacks: FxHashMap<Stack, u32>,
    endpoints: FxHashMap<Endpoint, u32>,
    /// The locations whose names, with lines, have been written; and a hash of those names.
    named: FxHashMap<LocationId, u64>,
    /// Names without lines wait, since another host may have had the debug information.
    poorly_named: FxHashMap<LocationId, Names>,
    warnings: FxHashMap<Warning, u32>,
    facts: FxHashSet<Extra>,
    /// The modules that stand for a language, each with its locations by their names.
    languages: FxHashMap<ModuleId, FxHashMap<Vec<Symbol>, LocationId>>,
}

/// The key's number, and whether it is new.
fn number<K: Hash + Eq>(known: &mut FxHashMap<K, u32>, key: K) -> (u32, bool) {
    let next = known.len() as u32;
    let number = *known.entry(key).or_insert(next);
    (number, number == next)
}

impl<W: Write> Sink<W> {
    pub(crate) fn new(writer: Writer<W>) -> Self {
        Self {
            writer,
            owners: Vec::new(),
            memory: JobMemory::default(),
            processes: 0,
            modules: Default::default(),
            locations: Default::default(),
            stacks: Default::default(),
            endpoints: Default::default(),
            named: Default::default(),
            poorly_named: Default::default(),
            warnings: Default::default(),
            facts: Default::default(),
            languages: Default::default(),
        }
    }

    fn define(&mut self, (number, new): (u32, bool), record: Record) -> io::Result<u32> {
        if new {
            self.writer.add(record)?;
        }
        Ok(number)
    }

    pub(crate) fn module(&mut self, module: Module) -> io::Result<ModuleId> {
        let key = match module.build_id.as_slice() {
            [] => ModuleKey::Path(module.path.clone()),
            id => ModuleKey::BuildId(id.into()),
        };
        let number = number(&mut self.modules, key);
        self.define(number, Record::Module(module)).map(ModuleId)
    }

    pub(crate) fn location(&mut self, location: Location) -> io::Result<LocationId> {
        let number = number(&mut self.locations, location);
        self.define(number, Record::Location(location)).map(LocationId)
    }

    /// For an extra that states a fact, which many inputs may.
    pub(crate) fn fact(&mut self, extra: Extra) -> io::Result<()> {
        if let Some(language) = ModuleLanguage::of(&extra) {
            self.languages.entry(language.module).or_default();
        }
        if self.facts.insert(extra.clone()) { self.writer.add_extra(extra) } else { Ok(()) }
    }

    pub(crate) fn has_language(&self, module: ModuleId) -> bool {
        self.languages.contains_key(&module)
    }

    /// For a module with a language, whose addresses mean nothing beyond one recording.
    pub(crate) fn new_location_in(&mut self, module: ModuleId) -> io::Result<LocationId> {
        let mut address = self.locations.len() as u64;
        while self.locations.contains_key(&Location::Code { module, address }) {
            address += 1;
        }
        self.location(Location::Code { module, address })
    }

    /// The same, where an earlier location with these names will do.
    pub(crate) fn location_named(
        &mut self,
        module: ModuleId,
        symbols: Vec<Symbol>,
    ) -> io::Result<LocationId> {
        if let Some(location) = self.languages.get(&module).and_then(|known| known.get(&symbols)) {
            return Ok(*location);
        }
        let location = self.new_location_in(module)?;
        self.names(Names { location, symbols: symbols.clone() })?;
        if !symbols.is_empty() {
            self.languages.entry(module).or_default().insert(symbols, location);
        }
        Ok(location)
    }

    pub(crate) fn stack(&mut self, stack: Stack) -> io::Result<StackId> {
        let number = number(&mut self.stacks, stack);
        self.define(number, Record::Stack(stack)).map(|number| StackId(number + 1))
    }

    pub(crate) fn endpoint(&mut self, endpoint: Endpoint) -> io::Result<EndpointId> {
        let number = number(&mut self.endpoints, endpoint.clone());
        self.define(number, Record::Endpoint(endpoint)).map(EndpointId)
    }

    pub(crate) fn process(&mut self, process: Process) -> io::Result<ProcessId> {
        self.memory.begin(process.start_ns);
        self.writer.add(Record::Process(process))?;
        self.processes += 1;
        Ok(ProcessId(self.processes - 1))
    }

    pub(crate) fn thread(&mut self, thread: Thread) -> io::Result<ThreadId> {
        self.owners.push(thread.process);
        self.writer.add(Record::Thread(thread))?;
        Ok(ThreadId(self.owners.len() as u32 - 1))
    }

    /// Returns false where another input gave this location other names and lines.
    pub(crate) fn names(&mut self, names: Names) -> io::Result<bool> {
        let hash = FxBuildHasher.hash_one(&names.symbols);
        let has_lines = names.symbols.iter().any(|symbol| symbol.line.is_some());
        match self.named.entry(names.location) {
            Entry::Occupied(known) => return Ok(!has_lines || *known.get() == hash),
            Entry::Vacant(place) if has_lines => {
                place.insert(hash);
                self.poorly_named.remove(&names.location);
                self.writer.add(Record::Names(names))?;
            }
            Entry::Vacant(_) if names.symbols.iter().any(|symbol| symbol.function.is_some()) => {
                self.poorly_named.entry(names.location).or_insert(names);
            }
            Entry::Vacant(_) => {}
        }
        Ok(true)
    }

    pub(crate) fn warn(&mut self, warning: Warning) -> io::Result<()> {
        let number = number(&mut self.warnings, warning.clone());
        self.define(number, Record::Warning(warning)).map(drop)
    }

    /// Returns the warnings that were written, in order.
    pub(crate) fn finish(mut self, end: Option<End>) -> io::Result<Vec<Warning>> {
        let mut waiting: Vec<Names> = self.poorly_named.into_values().collect();
        waiting.sort_unstable_by_key(|names| names.location);
        for names in waiting {
            self.writer.add(Record::Names(names))?;
        }
        match end {
            Some(end) => drop(self.writer.finish(end)?),
            None => self.writer.flush()?,
        }
        let mut warnings: Vec<_> = self.warnings.into_iter().collect();
        warnings.sort_unstable_by_key(|&(_, number)| number);
        Ok(warnings.into_iter().map(|(warning, _)| warning).collect())
    }
}
