//! Tells the compiler what it needs to know, or must not, to keep the usual way short.

/// `core::hint::cold_path`, which needs a newer compiler.
#[cold]
#[inline(always)]
pub(crate) fn rare() {}

/// The same number, of which the compiler knows nothing. So it can't rewrite an index that fits an addressing mode
/// as it is, nor keep a copy of it for a caller.
#[inline(always)]
pub(crate) fn as_it_is(mut number: usize) -> usize {
    // SAFETY: it has no instruction.
    unsafe {
        core::arch::asm!("/* {} */", inout(reg) number, options(pure, nomem, nostack, preserves_flags))
    };
    number
}

/// [`rare`], for a way that fetches again what it needs, so that the usual one keeps nothing in registers for it.
#[inline(always)]
pub(crate) fn rare_afresh() {
    rare();
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
}
