//! The hooks of [patched](crate::patch) functions. One serves all that have the same [`Action`].

use core::cell::Cell;
use core::mem::transmute;
use core::ptr::NonNull;

use heaplapse_shm::layout::flag;
use heaplapse_shm::patch::Action;

use super::extended::{moved_or, pointer_at, release_heap, size_of_text};
use super::malloc::{self, resized};
use crate::arch::{Caller, Passed, PatchedEntry};
use crate::glibc::startup;
use crate::heap::{self, Request, Resized, Source};
use crate::journal::Journal;
use crate::leaks::zeroing::zeroed;
use crate::patch::{Patch, arenas, inner};
use crate::process::{self, LOCAL};
use crate::unwind::{Site, Stacks};

type OfThree = extern "C" fn(usize, usize, usize);
type OfFour = extern "C" fn(usize, usize, usize, usize) -> usize;
type OfSix = extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

pub(crate) fn hook_for(action: Action, first_argument: u8) -> usize {
    match (action, first_argument) {
        (Action::Free, _) => on_free as *const () as usize,
        (Action::Allocate, 0) => on_allocate::<0> as *const () as usize,
        (Action::Allocate, 1) => on_allocate::<1> as *const () as usize,
        _ => on_any as *const () as usize,
    }
}

#[inline(always)]
fn patch_of(passed: Passed) -> &'static Patch {
    // SAFETY: a stub passes its own patch, which lasts as long as the function does.
    unsafe { &*(passed.word() as *const Patch) }
}

extern "C" fn on_free(address: usize, b: usize, c: usize, real: OfThree) {
    heap::release_before(Source::Other, address, move |address| real(address, b, c));
}

/// The usual call, from a site that is known. `SIZE` is the index of that argument.
extern "C" fn on_allocate<const SIZE: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    entry: PatchedEntry,
    passed: Passed,
) -> usize {
    let (patch, size, caller) = (patch_of(passed), [a, b][SIZE], entry.caller());
    let real = || {
        // SAFETY: the program's own call. Registers beyond its arguments are ignored.
        let address = unsafe { transmute::<usize, OfFour>(patch.real())(a, b, c, d) };
        patch.allocator.arenas.note(zeroed(address, size))
    };
    Request { size, source: Source::Other, caller }.allocate_or(
        #[inline(always)]
        |stacks| stacks.hot_site(caller.through(patch.frame)),
        real,
        |_| on_any(a, b, c, d, 0, 0, entry, passed),
    )
}

#[inline(never)]
#[allow(clippy::too_many_arguments)]
extern "C" fn on_any(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    entry: PatchedEntry,
    passed: Passed,
) -> usize {
    let call = Call { patch: patch_of(passed), arguments: [a, b, c, d, e, f], caller: entry.caller() };
    if inner::is_known(call.caller) && call.frees_nothing() { call.real() } else { call.count() }
}

struct Call {
    patch: &'static Patch,
    arguments: [usize; 6],
    caller: Caller,
}

impl Call {
    #[inline(always)]
    fn real(&self) -> usize {
        let [a, b, c, d, e, f] = self.arguments;
        // SAFETY: the program's own call. Registers beyond its arguments are ignored.
        unsafe { transmute::<usize, OfSix>(self.patch.real())(a, b, c, d, e, f) }
    }

    /// The arguments that its action speaks of.
    #[inline(always)]
    fn operands(&self) -> [usize; 3] {
        let [a, b, c, d, ..] = self.arguments;
        if self.patch.first_argument == 0 { [a, b, c] } else { [b, c, d] }
    }

    /// Whether no counted block can go by it.
    #[inline(always)]
    fn frees_nothing(&self) -> bool {
        match self.patch.action {
            Action::Allocate | Action::AllocateEach | Action::AllocateInto => true,
            Action::Resize | Action::ResizeEach => !LOCAL.shadow.holds(self.operands()[0]),
            _ => false,
        }
    }

    #[inline(never)]
    fn count(&self) -> usize {
        let ([first, second, third], real) = (self.operands(), || self.real());
        let mut result = 0;
        match self.patch.action {
            Action::Allocate => self.allocate(first, &mut || zeroed(self.new_block(), first)),
            Action::AllocateEach if startup::is_in_loader(self.caller.pc) => {
                malloc::calloc_for_loader(first, second, self.caller.pc, |size| {
                    self.allocate(size, &mut || real())
                })
            }
            Action::AllocateEach => self.allocate(first.wrapping_mul(second), &mut || real()),
            Action::AllocateInto => {
                self.allocate(third, &mut || {
                    result = real();
                    if result as i32 == 0 { zeroed(pointer_at(first), third) } else { 0 }
                });
                result
            }
            Action::CopyText => {
                let text = self.serve();
                self.allocate(size_of_text(text, usize::MAX), &mut || text)
            }
            Action::Resize => self.resize(first, second, &mut || resized(second, real())),
            Action::ResizeEach => {
                let size = second.saturating_mul(third);
                self.resize(first, size, &mut || resized(size, real()))
            }
            Action::ResizeOrFree => self.resize(first, second, &mut || moved_or(Resized::Freed, real())),
            Action::Expand => self.resize(first, second, &mut || moved_or(Resized::Failed, real())),
            Action::ResizeAt => {
                self.resize(pointer_at(first), second.saturating_mul(third), &mut || {
                    result = real();
                    if result as i32 == 0 {
                        moved_or(Resized::Freed, pointer_at(first))
                    } else {
                        Resized::Failed
                    }
                });
                result
            }
            Action::ExpandBy => {
                self.resize(first, second, &mut || {
                    result = real();
                    if result >= second { Resized::To(first) } else { Resized::Failed }
                });
                result
            }
            Action::Free => {
                malloc::release(first);
                real()
            }
            Action::Serve => self.serve(),
            Action::DestroyHeap => {
                match self.patch.allocator.helper() {
                    Some(visit_blocks) => release_heap(first, visit_blocks),
                    None => process::raise(flag::DESTRUCTION_UNSEEN),
                }
                self.serve()
            }
            Action::Refill => {
                self.patch.allocator.note_refill();
                real()
            }
            Action::Control => arenas::control(self.patch, self.arguments),
            Action::ControlByMib => arenas::control_by_mib(self.patch, self.arguments),
        }
    }

    /// A block that still counts as live was freed by code that is not patched, such as an inlined `mi_free`.
    /// Only the calls that are slow anyway look for that: each thread has some in every interval.
    fn new_block(&self) -> usize {
        let address = self.real();
        // Once the recording has ended, the table is no longer kept up.
        if LOCAL.shadow.holds(address) && process::recording().is_some() {
            process::raise(flag::FREES_UNSEEN);
        }
        address
    }

    fn request(&self, size: usize) -> Request {
        Request { size, source: Source::Other, caller: self.caller }
    }

    /// Makes the call, and counts nothing that it allocates.
    fn serve(&self) -> usize {
        self.request(0).allocate(|_, _| None, || self.real())
    }

    #[inline(never)]
    fn allocate(&self, size: usize, real: &mut dyn FnMut() -> usize) -> usize {
        let has_lane = Cell::new(false);
        let site = |stacks: &mut Stacks, journal: &mut Journal| self.site(stacks, journal, &has_lane);
        self.request(size).allocate(site, || {
            self.remember_unless(&has_lane);
            self.patch.allocator.arenas.note(real())
        })
    }

    #[inline(never)]
    fn resize(&self, old: usize, size: usize, real: &mut dyn FnMut() -> Resized) -> usize {
        let has_lane = Cell::new(false);
        let site = |stacks: &mut Stacks, journal: &mut Journal| self.site(stacks, journal, &has_lane);
        let address = self.request(size).resize(old, site, || {
            self.remember_unless(&has_lane);
            real()
        });
        self.patch.allocator.arenas.note(address)
    }

    #[inline(always)]
    fn site(
        &self,
        stacks: &mut Stacks,
        journal: &mut Journal,
        has_lane: &Cell<bool>,
    ) -> Option<NonNull<Site>> {
        has_lane.set(true);
        stacks.site(self.caller.through(self.patch.frame), journal)
    }

    #[inline(always)]
    fn remember_unless(&self, has_lane: &Cell<bool>) {
        if !has_lane.get() {
            inner::remember(self.caller);
        }
    }
}
