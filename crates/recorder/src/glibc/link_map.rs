//! The loader's list of modules, and the order in which a plugin looks for symbols.

use core::ffi::c_char;
use core::iter::successors;

use super::module::Info;
use super::{Module, Symbols};
use crate::sys;

/// The start of `struct link_map`. The last field is not public, but has been there since glibc 2.4.
#[repr(C)]
pub(super) struct LinkMap {
    pub(super) bias: usize,
    pub(super) path: *const c_char,
    dynamic: usize,
    pub(super) next: Option<&'static LinkMap>,
    pub(super) previous: Option<&'static LinkMap>,
    pub(super) itself: usize,
}

/// No glibc's `link_map` is smaller.
pub(super) const MIN_LINK_MAP_BYTES: usize = 1000;

/// The start of `struct r_debug`, through which debuggers find the list.
#[repr(C)]
pub(super) struct Rendezvous {
    _version: i32,
    pub(super) first: Option<&'static LinkMap>,
    _breakpoint: usize,
    state: i32,
}

impl Rendezvous {
    pub(super) fn is_adding_modules(&self) -> bool {
        const RT_ADD: i32 = 1;
        self.state == RT_ADD
    }
}

impl LinkMap {
    /// This module and all after it. The list must not change meanwhile.
    pub(super) fn onwards(&'static self) -> impl Iterator<Item = &'static Self> {
        successors(Some(self), |map| map.next)
    }

    pub(super) fn backwards(&'static self) -> impl Iterator<Item = &'static Self> {
        successors(Some(self), |map| map.previous)
    }

    pub(super) fn symbols(&self) -> Symbols {
        // SAFETY: the loader lists a module once it is mapped.
        unsafe { Symbols::new(self.bias, self.dynamic) }
    }

    /// # Safety
    /// A `T` must lie at that offset.
    unsafe fn private<T>(&self, offset: usize) -> &'static T {
        // SAFETY: the caller's promise. `itself` is the address of the whole structure.
        unsafe { &*((self.itself + offset) as *const T) }
    }
}

/// `struct r_scope_elem`: modules in the order of lookup.
#[repr(C)]
struct Scope {
    maps: *const &'static LinkMap,
    count: u32,
}

/// The private fields from `l_phdr` to `l_searchlist`.
#[repr(C)]
struct Middle {
    segments: usize,
    _entry: usize,
    segment_count: u16,
    /// The module and all that it needs, if `dlopen` was asked for it.
    dependencies: Scope,
}

/// Where private fields lie in a `link_map`. That differs between releases, so it is learned from the
/// program's own, in which their values are known.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    middle: usize,
    /// `l_scope_mem`: the scopes that a new module looks in, in order.
    scopes: usize,
}

impl Layout {
    pub(super) fn learn(first: &LinkMap, program: &Module) -> Option<Self> {
        let offset_of = |value: usize| {
            let mut offsets = (0..MIN_LINK_MAP_BYTES).step_by(size_of::<usize>());
            // SAFETY: the structure is at least that large.
            offsets.find(|&offset| unsafe { *first.private::<usize>(offset) } == value)
        };
        let middle = offset_of(program.segments_address())?;
        let global_scope = first.itself + middle + core::mem::offset_of!(Middle, dependencies);
        Some(Self { middle, scopes: offset_of(global_scope)? })
    }

    fn middle_of(self, map: &LinkMap) -> &'static Middle {
        // SAFETY: every `link_map` has the layout of the first.
        unsafe { map.private(self.middle) }
    }

    pub(super) fn module_of(self, map: &LinkMap) -> Module {
        let &Middle { segments, segment_count, .. } = self.middle_of(map);
        // SAFETY: these are the fields that `dl_iterate_phdr` passes on.
        unsafe { Module::new(&Info { bias: map.bias, path: map.path, segments, segment_count }) }
    }

    fn scopes_of(self, map: &LinkMap) -> impl DoubleEndedIterator<Item = &'static Scope> {
        // SAFETY: as above.
        unsafe { map.private::<[Option<&Scope>; 4]>(self.scopes) }.iter().copied().flatten()
    }
}

/// A plugin that is being opened.
pub(crate) struct NewPlugin {
    layout: Layout,
    map: &'static LinkMap,
    /// With `RTLD_DEEPBIND`, it and the modules that are loaded with it look among its dependencies, such as
    /// the C library, before they look in the recorder.
    pub(crate) is_deep: bool,
}

impl NewPlugin {
    /// # Safety
    /// The calling thread must be inside `dlopen`, with all dependencies loaded, for as long as the
    /// result lives. `newest` is the `link_map` that was allocated last.
    pub(super) unsafe fn being_opened(
        first: &'static LinkMap,
        program: &Module,
        newest: usize,
    ) -> Option<Self> {
        // Otherwise it is in another namespace, by `dlmopen`.
        let last = first.onwards().last().filter(|&last| sys::address_of(last) == newest)?;
        let layout = Layout::learn(first, program)?;
        let owns = |map: &LinkMap, scope| core::ptr::eq(&layout.middle_of(map).dependencies, scope);
        let mut scopes = layout.scopes_of(last);
        let last_scope = scopes.next_back()?;
        let is_deep = owns(first, last_scope);
        let local = if is_deep { scopes.next_back()? } else { last_scope };
        if local.maps.is_null() {
            return None;
        }
        Some(Self { layout, map: last.backwards().find(|map| owns(map, local))?, is_deep })
    }

    /// Each with the address of its `link_map`.
    pub(crate) fn new_modules(&self) -> impl Iterator<Item = (Module, usize)> {
        self.map.onwards().map(|map| (self.layout.module_of(map), sys::address_of(map)))
    }

    /// Where they look first, if it is deep-bound.
    pub(crate) fn dependencies(&self) -> impl Iterator<Item = Symbols> {
        let scope = &self.layout.middle_of(self.map).dependencies;
        // SAFETY: the loader has filled the list.
        unsafe { core::slice::from_raw_parts(scope.maps, scope.count as usize) }
            .iter()
            .map(|map| map.symbols())
    }
}
