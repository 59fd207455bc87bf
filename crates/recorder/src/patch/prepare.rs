//! From the collector's plan to stubs and trampolines in memory, and to the jumps that lead there.

use core::mem::offset_of;
use core::sync::atomic::Ordering::{Relaxed, Release};

use heaplapse_shm::note::Note;
use heaplapse_shm::patch::{Action, MAX_TRAMPOLINE_BYTES, Outcome, relocate};

use super::{Allocator, Jump, Patch};
use crate::arch::{self, Innermost, JUMP_BYTES, PAGE, call};
use crate::glibc::Module;
use crate::hooks::patched;
use crate::sys;

/// An allocator that lacks only its jumps.
pub(crate) struct Prepared {
    allocator: &'static Allocator,
    /// It may have some or all of them already.
    patches: &'static [Patch],
}

/// An `Entry` note, for a module as it is loaded.
struct Entry<'a> {
    address: usize,
    action: Action,
    first_argument: u8,
    original: &'a [u8],
    trampoline: &'a [u8],
    distances: u64,
}

/// Gives `each` the plan's allocators in order. No code is changed, so the program may run meanwhile.
pub(crate) fn prepare(module: &Module, plan: &[u8], mut each: impl FnMut(Result<Prepared, Outcome>)) {
    let mut notes = Note::all_in(plan);
    while let Some(note) = notes.next() {
        if let Note::Allocator { frame, helper } = note {
            let own = notes.clone().take_while(|note| !matches!(note, Note::Allocator { .. }));
            let prepared = Prepared::new(module, Innermost::new(frame as u32), own);
            each(prepared.inspect(|prepared| {
                let helper = if helper == 0 { 0 } else { module.bias.wrapping_add(helper as usize) };
                prepared.allocator.helper.store(helper, Relaxed);
            }));
        }
    }
}

impl Prepared {
    fn new<'a>(
        module: &Module,
        frame: Innermost,
        notes: impl Iterator<Item = Note<'a>> + Clone,
    ) -> Result<Self, Outcome> {
        let entries = notes.clone().filter_map(|note| Entry::of(note, module.bias));
        let first = entries.clone().next().ok_or(Outcome::Changed)?.address;
        let known = super::allocators().find(|allocator| allocator.first_entry.load(Relaxed) == first);
        // After a detach the jumps are gone, but a thread may yet be on its way through the patches.
        if let Some(allocator) = known
            && allocator.patches().len() == entries.clone().count()
            && entries.clone().zip(allocator.patches()).all(|(entry, patch)| entry.has(patch, module, first))
        {
            return Ok(Self { allocator, patches: allocator.patches() });
        }
        if !entries.clone().all(|entry| entry.code(module, first) == Some(entry.original)) {
            return Err(Outcome::Changed);
        }
        if arch::has_shadow_stack() {
            return Err(Outcome::ShadowStack);
        }
        // SAFETY: its functions have no jumps.
        known.inspect(|allocator| unsafe { allocator.forget() });

        let allocator = Allocator::claim(first, module.bias).ok_or(Outcome::NoRoom)?;
        let mappers = notes.filter_map(|note| match note {
            Note::Mapper { address, bytes } => Some([address, bytes]),
            _ => None,
        });
        for (word, value) in allocator.mappers.iter().flatten().zip(mappers.flatten()) {
            word.store(value as u32, Relaxed);
        }
        let patches = make_patches(allocator, frame, entries, module.extent().start);
        // SAFETY: no jump has been written.
        Ok(Self { allocator, patches: patches.inspect_err(|_| unsafe { allocator.forget() })? })
    }

    /// By address.
    pub(crate) fn jumps(&self) -> impl Iterator<Item = Jump> {
        self.patches.iter().map(|patch| patch.jump)
    }

    /// Writes all of them, or none.
    ///
    /// # Safety
    /// No thread may be within the bytes that are moved.
    pub(super) unsafe fn write_jumps(self, module: &Module) -> Outcome {
        let (Some(first), Some(last)) = (self.jumps().next(), self.jumps().last()) else {
            return Outcome::Patched;
        };
        let written = module.while_writable(first.address..last.address + JUMP_BYTES, || {
            // SAFETY: the code is writable meanwhile, and the rest is the caller's promise.
            self.jumps().for_each(|jump| unsafe { (jump.address as *mut [u8; JUMP_BYTES]).write(jump.code) });
        });
        if written.is_some() {
            return Outcome::Patched;
        }
        // SAFETY: no jump has been written.
        unsafe { self.allocator.forget() };
        Outcome::Forbidden
    }
}

impl<'a> Entry<'a> {
    fn of(note: Note<'a>, bias: usize) -> Option<Self> {
        let Note::Entry { address, action, first_argument, moved_bytes, distances, code } = note else {
            return None;
        };
        let (original, trampoline) = code.split_at_checked(moved_bytes as usize)?;
        Some(Self {
            address: bias.wrapping_add(address as usize),
            action: Action::from_number(action)?,
            first_argument: first_argument as u8,
            original,
            trampoline,
            distances,
        })
    }

    /// Whether `patch` was made for it, and it has that one's jump or none.
    fn has(&self, patch: &Patch, module: &Module, first: usize) -> bool {
        let Jump { address, code, original, .. } = patch.jump;
        address == self.address
            && self.original.starts_with(&original)
            // A plugin may have been rebuilt between two attaches, with the same first bytes.
            && self.patch(sys::address_of(patch), patch.allocator, patch.frame)
                .is_some_and(|fresh| fresh.trampoline == patch.trampoline && fresh.hook == patch.hook)
            && self
                .code(module, first)
                .is_some_and(|present| present == self.original || present.starts_with(&code))
    }

    /// Its bytes as they are now. They differ from the file's where a debugger has set a breakpoint, or another
    /// file has taken the module's path. It must be in one segment with `first`, so that one call can make them
    /// all writable.
    fn code<'m>(&self, module: &'m Module, first: usize) -> Option<&'m [u8]> {
        let is_in_segment = module.segment_at(first).is_some_and(|(segment, protection)| {
            protection & (sys::PROT_READ | sys::PROT_EXEC) == sys::PROT_READ | sys::PROT_EXEC
                && self.address >= segment.start
                && self.address.saturating_add(self.original.len()) <= segment.end
        });
        // SAFETY: the bytes lie in a readable segment.
        is_in_segment
            .then(|| unsafe { core::slice::from_raw_parts(self.address as *const u8, self.original.len()) })
    }

    /// The patch that is to lie at `place`.
    fn patch(&self, place: usize, allocator: &'static Allocator, frame: Innermost) -> Option<Patch> {
        let real = place + offset_of!(Patch, trampoline);
        let mut trampoline = [0; MAX_TRAMPOLINE_BYTES];
        trampoline.get_mut(..self.trampoline.len())?.copy_from_slice(self.trampoline);
        relocate(&mut trampoline, self.distances, self.address as u64, real as u64)?;
        let (hook, word) = (offset_of!(Patch, hook), offset_of!(Patch, passed));
        let (stub, passed) = match self.action {
            Action::Free => (arch::short_stub(hook, word), real),
            _ => (arch::stub(hook, word), place),
        };
        let code = arch::jump(self.address, place)?;
        Some(Patch {
            stub,
            trampoline,
            passed,
            hook: patched::hook_for(self.action, self.first_argument),
            frame,
            allocator,
            action: self.action,
            first_argument: self.first_argument,
            jump: Jump {
                address: self.address,
                moved_bytes: self.original.len() as u8,
                code,
                original: *self.original.first_chunk()?,
            },
        })
    }
}

fn make_patches<'a>(
    allocator: &'static Allocator,
    frame: Innermost,
    entries: impl Iterator<Item = Entry<'a>> + Clone,
    module_start: usize,
) -> Result<&'static [Patch], Outcome> {
    let count = entries.clone().count();
    let bytes = (count * size_of::<Patch>()).next_multiple_of(PAGE);
    let start = map_near(allocator.first_entry.load(Relaxed), module_start, bytes).ok_or(Outcome::NoRoom)?;
    allocator.patches[0].store(start, Relaxed);
    allocator.patches[1].store(bytes, Relaxed);
    for (place, entry) in (start..).step_by(size_of::<Patch>()).zip(entries) {
        let patch = entry.patch(place, allocator, frame).ok_or(Outcome::NoRoom)?;
        // SAFETY: the mapping is fresh, and has room for all.
        unsafe { (place as *mut Patch).write(patch) };
    }
    // SAFETY: the mapping is ours.
    unsafe { sys::checked(call::MPROTECT, &[start, bytes, sys::PROT_READ | sys::PROT_EXEC]) }
        .map_err(|_| Outcome::Forbidden)?;
    allocator.patch_count.store(count, Release);
    Ok(allocator.patches())
}

/// Zeros within reach of `code`. The kernel's own choice is near a library. Other places are sought below
/// the module, since the break grows above a program.
fn map_near(code: usize, module_start: usize, bytes: usize) -> Option<usize> {
    const FLAGS: usize = sys::MAP_PRIVATE | sys::MAP_ANONYMOUS;
    let below = (20..arch::REACH.ilog2()).filter_map(|bits| module_start.checked_sub(1 << bits));
    [0].into_iter().chain(below).find_map(|hint| {
        let arguments = [hint & !(PAGE - 1), bytes, sys::PROT_READ | sys::PROT_WRITE, FLAGS, usize::MAX];
        // SAFETY: without MAP_FIXED nothing is replaced.
        let start = unsafe { sys::checked(call::MMAP, &arguments) }.ok()?;
        if start.abs_diff(code) < arch::REACH {
            return Some(start);
        }
        // SAFETY: nothing refers to it.
        unsafe { sys::unmap(start, bytes) };
        None
    })
}
