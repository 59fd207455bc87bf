//! The recording's modules, locations and stacks, each defined once for all processes.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use heaplapse_format::extras::{ALLOCATORS_MODULE, Language, ModuleLanguage};
use heaplapse_format::{Location, LocationId, Module, ModuleId, Names, Record, Stack, StackId, Symbol};
use heaplapse_symbols::{Root, build_id_of};
use heaplapse_text as text;
use rustc_hash::FxHashMap;

use super::generated::{self, Generated};
use super::python::{self, Python};
use super::records::Records;
use super::stacks::{Full, Stacks};
use super::symbolize::{Request, Symbolizer};
use crate::probes::files::{key_of, path_of};

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Key(u64),
    Path(PathBuf),
}

struct Known {
    module: Module,
    /// The images that have it.
    users: u32,
}

pub(crate) struct Catalog {
    symbolizer: Symbolizer,
    modules: Vec<Known>,
    module_ids: FxHashMap<Identity, ModuleId>,
    locations: FxHashMap<Location, LocationId>,
    stacks: Stacks,
    unnamed: Vec<Request>,
    pub(crate) python: Python,
    generated: Generated,
    /// It stands for the frames that tell a site's allocator.
    allocators: Option<ModuleId>,
}

/// A module that an image uses, and must [`Catalog::release`].
pub(crate) struct Use {
    pub(crate) id: ModuleId,
}

impl Catalog {
    pub(crate) fn new(symbolizer: Symbolizer) -> Self {
        let (modules, module_ids, locations, stacks, unnamed, python, generated) = Default::default();
        Self {
            symbolizer,
            modules,
            module_ids,
            locations,
            stacks,
            unnamed,
            python,
            generated,
            allocators: None,
        }
    }

    /// `key` and `path` are what the recorder knows of it.
    pub(crate) fn acquire(
        &mut self,
        key: Option<u64>,
        path: &Path,
        file: Option<Arc<File>>,
        root: impl FnOnce() -> Option<Arc<Root>>,
        records: &mut Records,
    ) -> Use {
        let key = key.or_else(|| key_of(file.as_ref()?));
        let identity = key.map_or_else(|| Identity::Path(path.into()), Identity::Key);
        let id = *self.module_ids.entry(identity).or_insert_with(|| {
            let module = describe(path, file.as_ref());
            records.add(Record::Module(module.clone()));
            self.modules.push(Known { module, users: 0 });
            ModuleId(self.modules.len() as u32 - 1)
        });
        let known = &mut self.modules[id.index()];
        known.users += 1;
        if known.users == 1 {
            self.symbolizer.add_module(id, known.module.clone(), file, root());
        }
        Use { id }
    }

    pub(crate) fn release(&mut self, Use { id }: Use) {
        self.symbolizer.request(std::mem::take(&mut self.unnamed));
        self.modules[id.index()].users -= 1;
        if self.modules[id.index()].users == 0 {
            self.symbolizer.release(id);
        }
    }

    pub(crate) fn location(&mut self, location: Location, records: &mut Records) -> LocationId {
        let next = LocationId(self.locations.len() as u32);
        *self.locations.entry(location).or_insert_with(|| {
            records.add(Record::Location(location));
            if let Location::Code { module, address } = location {
                self.unnamed.push((next, module, address));
            }
            next
        })
    }

    pub(crate) fn python_location(&mut self, frame: python::Frame, records: &mut Records) -> LocationId {
        if let Some(&id) = self.python.locations.get(&frame) {
            return id;
        }
        let module =
            self.python.module.unwrap_or_else(|| self.module_of(Language::Python, python::MODULE, records));
        self.python.module = Some(module);
        let id = self.new_location_in(module, records);
        records.add(Record::Names(Names { location: id, symbols: vec![self.python.symbol(frame)] }));
        self.python.locations.insert(frame, id);
        id
    }

    pub(crate) fn generated_location(&mut self, name: &Rc<str>, records: &mut Records) -> LocationId {
        if let Some(&id) = self.generated.locations.get(name) {
            return id;
        }
        let id = self.nameless_generated_location(records);
        self.name_generated(id, name, records);
        id
    }

    /// It may get its name later.
    pub(crate) fn nameless_generated_location(&mut self, records: &mut Records) -> LocationId {
        let known = self.generated.module;
        let module = known.unwrap_or_else(|| self.module_of(Language::Generated, generated::MODULE, records));
        self.generated.module = Some(module);
        self.new_location_in(module, records)
    }

    pub(crate) fn name_generated(&mut self, location: LocationId, name: &Rc<str>, records: &mut Records) {
        records.add(Record::Names(Names { location, symbols: vec![generated::symbol(name)] }));
        self.generated.locations.entry(Rc::clone(name)).or_insert(location);
    }

    /// The innermost frame of an allocator's sites, by the recorder's number for it.
    pub(crate) fn allocator_location(&mut self, frame: u32, name: &str, records: &mut Records) -> LocationId {
        let module = self.allocators.unwrap_or_else(|| self.module_without_file(ALLOCATORS_MODULE, records));
        self.allocators = Some(module);
        let (location, next) =
            (Location::Code { module, address: frame.into() }, LocationId(self.locations.len() as u32));
        *self.locations.entry(location).or_insert_with(|| {
            let symbol = Symbol { function: Some(format!("[{name}]")), file: None, line: None };
            records.add(Record::Location(location));
            records.add(Record::Names(Names { location: next, symbols: vec![symbol] }));
            crate::linked_in::state(true, false, records);
            next
        })
    }

    /// Defines the module that stands for all frames of a language.
    fn module_of(&mut self, language: Language, path: &str, records: &mut Records) -> ModuleId {
        let id = self.module_without_file(path, records);
        records.add_extra(ModuleLanguage::new(id, language));
        id
    }

    fn module_without_file(&mut self, path: &str, records: &mut Records) -> ModuleId {
        let id = ModuleId(self.modules.len() as u32);
        let module = Module { path: path.into(), build_id: Vec::new() };
        records.add(Record::Module(module.clone()));
        self.modules.push(Known { module, users: 0 });
        id
    }

    /// For such a module, whose addresses only tell its locations apart.
    fn new_location_in(&mut self, module: ModuleId, records: &mut Records) -> LocationId {
        let id = LocationId(self.locations.len() as u32);
        let location = Location::Code { module, address: id.0.into() };
        records.add(Record::Location(location));
        self.locations.insert(location, id);
        id
    }

    #[inline]
    pub(crate) fn stack(&mut self, stack: Stack, records: &mut Records) -> Result<StackId, Full> {
        self.stacks.id(stack, || records.add(Record::Stack(stack)))
    }

    pub(crate) fn stack_count(&self) -> usize {
        self.stacks.node_count()
    }

    /// Stands for all the stacks beyond a limit.
    pub(crate) fn merged_stack(&mut self, records: &mut Records) -> StackId {
        let location = self.location(Location::Merged, records);
        self.stack(Stack { caller: StackId::EMPTY, location }, records).unwrap_or(StackId::EMPTY)
    }

    /// Asks for the names of new locations, and adds those that have been found.
    pub(crate) fn exchange_with_symbolizer(&mut self, records: &mut Records) {
        self.symbolizer.request(std::mem::take(&mut self.unnamed));
        self.symbolizer.take().into_iter().for_each(|record| records.add(record));
    }

    pub(crate) fn into_symbolizer(self) -> Symbolizer {
        self.symbolizer
    }
}

fn describe(path: &Path, file: Option<&Arc<File>>) -> Module {
    let resolved = file.and_then(|file| path_of(file));
    Module {
        path: text::from_bytes(resolved.as_deref().unwrap_or(path).as_os_str().as_bytes()),
        build_id: file.map(build_id_of).unwrap_or_default(),
    }
}
