//! x86-64: what keeps the recorder independent of the loader and of the program's symbols.

use core::arch::asm;

/// The relocation type that adds the bias to a constant.
pub(crate) const RELATIVE_RELOCATION: u32 = 8;

/// Needs no relocation. The header's address is also the recorder's bias.
#[inline(always)]
pub(crate) fn own_header_and_dynamic_section() -> (usize, usize) {
    let (header, dynamic);
    // SAFETY: only computes addresses, of symbols that the linker defines.
    unsafe {
        asm!(".hidden __ehdr_start", ".hidden _DYNAMIC", "lea {}, [rip + __ehdr_start]", "lea {}, [rip + _DYNAMIC]",
            out(reg) header, out(reg) dynamic, options(pure, nomem, nostack, preserves_flags));
    }
    (header, dynamic)
}

// The compiler calls these on its own. As imports they would bind to any that the program defines,
// which may allocate, count their calls or need setting up. No hot path uses them.
#[cfg(panic = "abort")]
core::arch::global_asm!(
    ".pushsection .text.heaplapse_bytes,\"ax\",@progbits",
    ".irp name, memcpy, memmove, memset, memcmp, bcmp, strlen",
    ".globl \\name",
    ".hidden \\name",
    ".type \\name,@function",
    ".endr",
    ".cfi_startproc",
    "memmove:",
    "mov rax, rdi",
    "sub rax, rsi",
    "cmp rax, rdx",
    "jae memcpy",
    // The target starts inside the source, so the copy goes backwards.
    "2: mov al, [rsi + rdx - 1]",
    "mov [rdi + rdx - 1], al",
    "dec rdx",
    "jnz 2b",
    "memcpy:",
    "mov rax, rdi",
    "mov rcx, rdx",
    "rep movsb",
    "ret",
    "memset:",
    "mov r8, rdi",
    "mov eax, esi",
    "mov rcx, rdx",
    "rep stosb",
    "mov rax, r8",
    "ret",
    "memcmp:",
    "bcmp:",
    "xor eax, eax",
    "xor ecx, ecx",
    "2: cmp rcx, rdx",
    "je 3f",
    "movzx eax, byte ptr [rdi + rcx]",
    "movzx r8d, byte ptr [rsi + rcx]",
    "inc rcx",
    "sub eax, r8d",
    "jz 2b",
    "3: ret",
    // Aligned blocks of 16 bytes never reach into another page.
    "strlen:",
    "mov rax, rdi",
    "and rax, -16",
    "mov ecx, edi",
    "and ecx, 15",
    "mov esi, -1",
    "shl esi, cl",
    "2: pxor xmm0, xmm0",
    "pcmpeqb xmm0, [rax]",
    "pmovmskb edx, xmm0",
    "add rax, 16",
    "and edx, esi",
    "mov esi, -1",
    "jz 2b",
    "bsf edx, edx",
    "lea rax, [rax + rdx - 16]",
    "sub rax, rdi",
    "ret",
    ".cfi_endproc",
    ".popsection",
);
