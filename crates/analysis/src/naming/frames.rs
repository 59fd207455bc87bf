//! Resolves stacks into named frames.

use std::borrow::Cow;

use heaplapse_format::extras::Language;
use heaplapse_format::{Location, LocationId, Module, Stack, StackId, Symbol, WarningKind};
use regex::Regex;

use crate::{Recording, text};

/// One call in a stack. An inlined call is a frame of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame<'a> {
    pub function: Option<&'a str>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    /// Only native code has one.
    pub module: Option<&'a Module>,
    /// Shared by the frames that were inlined into one physical frame.
    pub location_id: LocationId,
    /// [`Location::Generated`] for all generated code, named or not.
    pub location: Location,
    /// Whether it was inlined into the next frame.
    pub inlined: bool,
}

impl<'a> Frame<'a> {
    /// `None` for native code, and for a mark such as `[cut]`.
    pub fn language(&self) -> Option<Language> {
        match (self.location, self.module) {
            (Location::Generated, _) => Some(Language::Generated),
            (Location::Code { .. }, None) => Some(Language::Python),
            _ => None,
        }
    }

    pub(crate) fn is_python(&self) -> bool {
        self.language() == Some(Language::Python)
    }

    /// Within its module. Only native code has one.
    pub fn address(&self) -> Option<u64> {
        match (self.location, self.module) {
            (Location::Code { address, .. }, Some(_)) => Some(address),
            _ => None,
        }
    }

    /// The function or, where it is unknown, the best that can be said: `libfoo.so+0x1a2b`, `[cut]`.
    pub fn name(&self) -> Cow<'a, str> {
        match (self.function, self.location) {
            (Some(function), _) => function.into(),
            (None, Location::Code { address, .. }) => {
                format!("{}+{address:#x}", self.module.map_or("?", |module| text::file_name(&module.path)))
                    .into()
            }
            (None, Location::Generated) => "[generated code]".into(),
            (None, Location::Cut) => "[cut]".into(),
            (None, Location::Merged) => "[merged stacks]".into(),
        }
    }

    /// [`Self::name`] without parameters and long template arguments.
    pub fn short_name(&self) -> Cow<'a, str> {
        let is_of_script = self.language().is_some() && self.file.is_some();
        match self.function {
            Some(function) if !is_of_script => crate::short_name(function),
            _ => self.name(),
        }
    }

    /// `cache.cpp:88`, or else the module's file name, or nothing.
    pub fn place(&self) -> Cow<'a, str> {
        match (self.file.map(text::file_name), self.line, self.module) {
            (Some(file), Some(line), _) => format!("{file}:{line}").into(),
            (Some(file), None, _) => file.into(),
            (None, _, Some(module)) if self.function.is_some() => text::file_name(&module.path).into(),
            _ => "".into(),
        }
    }
}

impl Recording {
    /// Innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = Frame<'_>> {
        self.locations_of(stack).flat_map(|location| self.frames_at(location))
    }

    /// The physical frames of a stack, innermost first.
    pub fn locations_of(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        std::iter::successors(self.node(stack), |node| self.node(node.caller)).map(|node| node.location)
    }

    pub(crate) fn has_python_in(&self, stack: StackId) -> bool {
        let is_python = |id: LocationId| match self.defined.locations[id.index()] {
            Location::Code { module, .. } => self.language_of(module) == Some(Language::Python),
            _ => false,
        };
        self.has_python() && self.locations_of(stack).any(is_python)
    }

    /// A stack's innermost location and its caller's stack, whose id is lower. The empty stack has none.
    pub fn node(&self, stack: StackId) -> Option<Stack> {
        self.defined.stacks.get(stack.index().checked_sub(1)?).copied()
    }

    /// The frames of one location, innermost first: at least one.
    pub fn frames_at(&self, location_id: LocationId) -> impl DoubleEndedIterator<Item = Frame<'_>> {
        let (location, symbols) =
            (self.defined.locations[location_id.index()], &self.defined.names[location_id.index()]);
        let (location, module) = match location {
            Location::Code { module, .. } => match self.language_of(module) {
                Some(Language::Python) => (location, None),
                Some(Language::Generated) => (Location::Generated, None),
                _ => (location, self.defined.modules.get(module.index())),
            },
            _ => (location, None),
        };
        (0..symbols.len().max(1)).map(move |at| {
            let symbol = symbols.get(at);
            Frame {
                function: symbol.and_then(|symbol| symbol.function.as_deref()),
                file: symbol.and_then(|symbol| symbol.file.as_deref()),
                line: symbol.and_then(|symbol| symbol.line),
                module,
                location_id,
                location,
                inlined: at + 1 < symbols.len(),
            }
        })
    }

    /// Asks for better names wherever a location has no source line, and returns how many it got.
    ///
    /// `find` is given a module and an address in it, and returns symbols innermost first, or none.
    pub fn supply_names(&mut self, mut find: impl FnMut(&Module, u64) -> Vec<Symbol>) -> usize {
        let detail = |symbols: &[Symbol]| {
            (
                symbols.iter().any(|symbol| symbol.line.is_some()),
                symbols.iter().any(|symbol| symbol.function.is_some()),
            )
        };
        let mut named = 0;
        for (location, names) in self.defined.locations.iter().zip(&mut self.defined.names) {
            if let (Location::Code { module, address }, (false, _)) = (location, detail(names))
                // Another language's addresses mean nothing to a debug file.
                && self.defined.languages[module.index()].is_none()
            {
                let found = find(&self.defined.modules[module.index()], *address);
                if detail(&found) > detail(names) {
                    *names = found;
                    named += 1;
                }
            }
        }
        if named > 0 {
            self.memos.forget_answers();
            self.withdraw_symbol_warnings();
        }
        named
    }

    /// A `no-symbols` warning holds while a module that it names has a nameless frame.
    fn withdraw_symbol_warnings(&mut self) {
        let mut is_lacking = vec![false; self.defined.modules.len()];
        for (location, names) in self.defined.locations.iter().zip(&self.defined.names) {
            if let Location::Code { module, .. } = location {
                is_lacking[module.index()] |= names.iter().all(|symbol| symbol.function.is_none());
            }
        }
        let paths: Vec<String> =
            self.defined.modules.iter().map(|module| format!(" {} ", module.path)).collect();
        self.defined.warnings.retain(|warning| {
            let mut named =
                paths.iter().zip(&is_lacking).filter(|(path, _)| warning.message.contains(*path)).peekable();
            let holds = match named.peek() {
                Some(_) => named.any(|(_, &is_lacking)| is_lacking),
                None => is_lacking.contains(&true),
            };
            !warning.is(WarningKind::NoSymbols) || holds
        });
    }

    /// By stack id.
    pub(crate) fn stacks_matching(&self, filter: &Regex) -> Vec<bool> {
        let matches = |frame: Frame| {
            filter.is_match(&frame.name())
                || frame.file.is_some_and(|file| filter.is_match(file))
                || frame.module.is_some_and(|module| filter.is_match(text::file_name(&module.path)))
        };
        let mut stacks = self.stacks_with(matches);
        for (stack, is_match) in (0..).map(StackId).zip(&mut stacks) {
            *is_match |= self.allocator_of(stack).is_some_and(|name| filter.is_match(name));
        }
        stacks
    }

    /// By stack id, whether any of its frames `matches`.
    pub(crate) fn stacks_with(&self, matches: impl Fn(Frame) -> bool) -> Vec<bool> {
        let locations: Vec<bool> = (0..self.defined.locations.len() as u32)
            .map(|id| self.frames_at(LocationId(id)).any(&matches))
            .collect();
        let mut stacks = vec![false];
        for stack in &self.defined.stacks {
            stacks.push(stacks[stack.caller.index()] || locations[stack.location.index()]);
        }
        stacks
    }
}
