//! x86-64: the loop that follows the checks of the trie. `unwind/check.rs` has their layout.

use core::arch::asm;

use super::Caller;

/// What a link's distance has added to it, which makes it negative.
pub(crate) const LINK_BIAS: i32 = -(1 << 30);
/// The `otherwise` of a check of the frame pointer.
pub(crate) const BY_FRAME_POINTER: i32 = -3;

/// Follows checks, links and forks on the caller's stack. Gives what the last check has found, or 0.
///
/// # Safety
/// The way must end so, and the places of all its checks must be readable.
#[inline(always)]
pub(crate) unsafe fn follow_checks(Caller { sp, bp, .. }: Caller, first: *const [usize; 2]) -> usize {
    let found;
    // SAFETY: the caller's promise.
    unsafe {
        // Each check has an exit of its own, so that the pointer need not move until one fails.
        asm!(
            "2:",
            ".irp at, 0,16,32,48,64,80,96,112,128,144,160,176",
            "movsxd {word}, dword ptr [{check} + \\at]",
            "mov {word}, [{sp} + {word}]",
            // A link or a fork leads to a check of the same place.
            ".if \\at == 0", "8:", ".endif",
            "cmp {word}, [{check} + \\at + 8]",
            "jne 4\\at\\()f",
            ".endr",
            "add {check}, 192",
            "jmp 2b",

            ".irp at, 0,16,32,48,64,80,96,112,128,144,160,176",
            "4\\at:",
            "movsxd rcx, dword ptr [{check} + \\at + 4]",
            "mov {value}, [{check} + \\at + 8]",
            "test ecx, ecx",
            "jz 3f",
            "js 5f",
            // A fork.
            "mov {check:e}, {word:e}",
            "imul {check:e}, ecx",
            "shr {check:e}, cl",
            "mov {check}, [{value} + 8 * {check}]",
            "jmp 8b",
            "5:",
            "test cl, 1",
            "jnz 6f",
            // A link.
            "lea {check}, [{check} + rcx + \\at + {unbias}]",
            "jmp 8b",
            "6:",
            "cmp ecx, {by_frame_pointer}",
            "jne 7f",
            // The frame pointer.
            "cmp {bp}, {value}",
            "lea {check}, [{check} + \\at + 32]",
            "je 2b",
            "mov {check}, [{check} - 8]",
            "jmp 2b",
            ".endr",

            "7:",
            "xor {value:e}, {value:e}",
            "3:",
            check = inout(reg) first => _, sp = in(reg) sp, bp = in(reg) bp, word = out(reg) _,
            value = out(reg) found, out("rcx") _,
            unbias = const -LINK_BIAS, by_frame_pointer = const BY_FRAME_POINTER, options(nostack, readonly),
        );
    }
    found
}
