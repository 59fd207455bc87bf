//! The function that a hook passes its call on to.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::{Module, startup};
use crate::sys::{self, Errno};

pub(crate) struct Next {
    address: AtomicUsize,
    name: &'static str,
}

impl Next {
    pub(crate) const fn new(name: &'static str) -> Self {
        Self { address: AtomicUsize::new(0), name }
    }

    #[inline(always)]
    pub(crate) fn address(&self) -> usize {
        match self.address.load(Relaxed) {
            0 => self.resolve(),
            address => address,
        }
    }

    /// The same without a `Next`, whose pointer to its name costs a relocation.
    #[inline(always)]
    pub(crate) fn kept_in(cache: &AtomicUsize, name: &str) -> usize {
        match cache.load(Relaxed) {
            0 => look_up(cache, name.as_bytes()),
            address => address,
        }
    }

    /// Makes [`Self::call_pinned`] sound.
    pub(crate) fn pin(&self) {
        let _ = self.address.compare_exchange(0, self.address(), Relaxed, Relaxed);
    }

    /// [`Self::call`], without asking whether the function has been looked up.
    ///
    /// # Safety
    /// It must have been [pinned](Self::pin), and the argument must be valid for it.
    #[inline(always)]
    pub(crate) unsafe fn call_pinned(&self, argument: usize) -> usize {
        // SAFETY: the caller's promise. Nothing writes the word while calls are counted, and a plain load can be
        // part of the call.
        unsafe { (*self.address.as_ptr().cast::<extern "C" fn(usize) -> usize>())(argument) }
    }

    /// Undoes [`Self::divert`] and [`Self::pin`].
    pub(crate) fn forget(&self) {
        self.address.store(0, Relaxed);
    }

    /// Puts `wrapper` in its place, and itself in `real`.
    pub(crate) fn divert(&self, wrapper: usize, real: &AtomicUsize) {
        if self.address() != wrapper {
            real.store(self.address(), Relaxed);
            self.address.store(wrapper, Release);
        }
    }

    /// Whether a library of the program's stands between the recorder and the C library.
    pub(crate) fn is_wrapped(&self) -> bool {
        startup::get().is_some_and(|modules| !modules.libc().contains(self.address()))
    }

    /// Calls it with arguments that each fit a word, as those of every hook do.
    ///
    /// # Safety
    /// The arguments must be valid for the function.
    #[inline(always)]
    pub(crate) unsafe fn call<const N: usize>(&self, arguments: [usize; N]) -> usize {
        use core::mem::transmute;
        type Word = usize;
        let address = self.address();
        // SAFETY: the caller's promise.
        unsafe {
            match arguments[..] {
                [a] => transmute::<Word, extern "C" fn(Word) -> Word>(address)(a),
                [a, b] => transmute::<Word, extern "C" fn(Word, Word) -> Word>(address)(a, b),
                [a, b, c] => transmute::<Word, extern "C" fn(Word, Word, Word) -> Word>(address)(a, b, c),
                [a, b, c, d, e, f, g] => {
                    type Seven = extern "C" fn(Word, Word, Word, Word, Word, Word, Word) -> Word;
                    transmute::<Word, Seven>(address)(a, b, c, d, e, f, g)
                }
                _ => {
                    let [a, b, c, d, e, f] =
                        core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
                    transmute::<Word, extern "C" fn(Word, Word, Word, Word, Word, Word) -> Word>(address)(
                        a, b, c, d, e, f,
                    )
                }
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn resolve(&self) -> usize {
        // This comes first, since the name is a pointer that may await relocation.
        startup::get();
        look_up(&self.address, self.name.as_bytes())
    }
}

#[cold]
#[inline(never)]
fn look_up(cache: &AtomicUsize, name: &[u8]) -> usize {
    extern "C" fn missing() -> isize {
        super::set_errno(Errno::NOSYS);
        -1
    }
    if let Some((_, address)) = startup::get().and_then(|modules| modules.next(name)) {
        let _ = cache.compare_exchange(0, address, Relaxed, Relaxed);
        return address;
    }
    // A module that was loaded later can go again, so what is found there is not kept.
    let (mut found, mut is_past_recorder) = (None, false);
    Module::each(|module| {
        found = module.find(name).filter(|_| is_past_recorder);
        is_past_recorder |= module.contains(sys::address_of(cache));
        found.is_some()
    });
    found.unwrap_or(missing as *const () as usize)
}
