/* heaplapse.h: tells the heaplapse memory profiler about a program's own pools, and names moments.
 *
 * Copy this file into a project. It serves C89 and later, and any C++. There is nothing to link and no flag to
 * set, and where the program is not being recorded, a call is one load and one branch. On platforms other than
 * x86-64 Linux, or with HEAPLAPSE_DISABLE defined, it is nothing at all.
 *
 * The calls may be made by any thread and in signal handlers. They leave errno alone, and never read or write a
 * block.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */

#ifndef HEAPLAPSE_H
#define HEAPLAPSE_H

#include <stddef.h>

#if defined(__GNUC__)
#define HEAPLAPSE_INLINE_ static __inline__ __attribute__((__always_inline__, __unused__))
#elif defined(_MSC_VER)
#define HEAPLAPSE_INLINE_ static __inline
#else
#define HEAPLAPSE_INLINE_ static
#endif

/* Or GCC would warn that a new block is read before it is written. */
#if defined(__GNUC__) && __GNUC__ >= 11 && !defined(__clang__)
#define HEAPLAPSE_UNREAD_ __attribute__((__access__(__none__, 1)))
#else
#define HEAPLAPSE_UNREAD_
#endif

/* Counts a block that a pool has just handed out. A null address is ignored. */
HEAPLAPSE_INLINE_ HEAPLAPSE_UNREAD_ void heaplapse_alloc(const void *address, size_t size);

/* Counts its free. Call it before the pool can hand the address out again. An unknown address is ignored. */
HEAPLAPSE_INLINE_ HEAPLAPSE_UNREAD_ void heaplapse_free(const void *address);

/* Names this moment, for `--from mark:NAME` and `--to mark:NAME`. The first 200 bytes of the name are kept. */
HEAPLAPSE_INLINE_ void heaplapse_mark(const char *name);

#if defined(__GNUC__) && defined(__linux__) && defined(__x86_64__) && defined(__LP64__) && \
    !defined(HEAPLAPSE_DISABLE)

/* Each program or library has one table of three null pointers, which the recorder finds by an ELF note and
 * fills in. Both are defined beside each use, where no optimiser can part them from it, and the linker keeps
 * one copy. The empty statement prevents a tail call, which would take the caller off the stack. */
#define HEAPLAPSE_CALL_(offset, parameters, arguments) \
    void(*heaplapse_hook_) parameters; \
    __asm__ __volatile__(".ifndef heaplapse_table_1\n" \
                         ".pushsection .bss.heaplapse,\"awG\",@nobits,heaplapse_table_1,comdat\n" \
                         ".weak heaplapse_table_1\n" \
                         ".hidden heaplapse_table_1\n" \
                         ".balign 8\n" \
                         "heaplapse_table_1: .zero 24\n" \
                         ".popsection\n" \
                         ".pushsection .note.heaplapse,\"aG\",@note,heaplapse_table_1,comdat\n" \
                         ".balign 4\n" \
                         ".long 10, 4, 1\n" \
                         ".asciz \"heaplapse\"\n" \
                         ".balign 4\n" \
                         ".long heaplapse_table_1 - .\n" \
                         ".popsection\n" \
                         ".endif\n" \
                         "{movq heaplapse_table_1+" #offset "(%%rip), %0" \
                         "|mov %0, [rip+heaplapse_table_1+" #offset "]}" \
                         : "=r"(heaplapse_hook_)); \
    if (__builtin_expect(!!heaplapse_hook_, 0)) { \
        heaplapse_hook_ arguments; \
        __asm__ __volatile__(""); \
    }

#ifdef __cplusplus
#define HEAPLAPSE_NUMBER_(address) reinterpret_cast<size_t>(address)
#else
#define HEAPLAPSE_NUMBER_(address) (size_t)(address)
#endif

HEAPLAPSE_INLINE_ void heaplapse_alloc(const void *address, size_t size) {
    HEAPLAPSE_CALL_(0, (size_t, size_t), (HEAPLAPSE_NUMBER_(address), size))
}

HEAPLAPSE_INLINE_ void heaplapse_free(const void *address) {
    HEAPLAPSE_CALL_(8, (size_t), (HEAPLAPSE_NUMBER_(address)))
}

/* The largest length says that the name ends in a zero. */
HEAPLAPSE_INLINE_ void heaplapse_mark(const char *name) {
    HEAPLAPSE_CALL_(16, (const char *, size_t), (name, ~0UL))
}

#undef HEAPLAPSE_CALL_
#undef HEAPLAPSE_NUMBER_

#else

HEAPLAPSE_INLINE_ void heaplapse_alloc(const void *address, size_t size) {
    (void)address;
    (void)size;
}

HEAPLAPSE_INLINE_ void heaplapse_free(const void *address) {
    (void)address;
}

HEAPLAPSE_INLINE_ void heaplapse_mark(const char *name) {
    (void)name;
}

#endif

#undef HEAPLAPSE_INLINE_
#undef HEAPLAPSE_UNREAD_

#endif
