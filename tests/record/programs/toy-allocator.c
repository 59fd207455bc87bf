// An allocator with mimalloc's names under a prefix, which maps each block by itself. It has no lock and no state,
// so it can be unloaded. Its functions start in the ways that are hard to patch, or with a -D flag in one that must not be.
#include "common.h"

#define HIDDEN __attribute__((visibility("hidden"))) NAMED
#define FUNCTION(name, code) \
    __asm__(".text; .globl " #name "; .hidden " #name "; .type " #name ",@function\n" #name ": .cfi_startproc\n" code \
            "\n.cfi_endproc; .size " #name ", . - " #name)

enum { HEADER = 16 };
const char *toy_message = "mimalloc: error";

// What a real one needs, and this one only mentions.
HIDDEN void toy_mi_thread_init(void) { pthread_key_create(NULL, NULL), madvise(NULL, 0, 0); }

static NAMED size_t *unix_mmap(size_t size) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static size_t *reserve;
__attribute__((constructor)) static void start(void) { reserve = unix_mmap(32 << 20); }
__attribute__((destructor)) static void end(void) { munmap(reserve, 32 << 20); }

HIDDEN void *toy__mi_malloc_generic(size_t size) {
    size_t *start = unix_mmap(size + HEADER);
    *start = size;
    return (char *)start + HEADER;
}

HIDDEN void *toy_mi_malloc_aligned(size_t size, size_t alignment) { return toy__mi_malloc_generic(size); }
static size_t size_of(void *block) { return *(size_t *)((char *)block - HEADER); }
HIDDEN void toy_unpatched_release(void *block) { munmap((char *)block - HEADER, size_of(block) + HEADER); }
HIDDEN void toy_mi_free(void *block) { toy_unpatched_release(block); }
HIDDEN void *toy_mi_malloc(size_t size) { return toy_mi_malloc_aligned(size, 16); }
HIDDEN void *toy_mi_heap_calloc(void *heap, size_t count, size_t each) { return toy_mi_malloc(count * each); }
HIDDEN void *toy_mi_valloc(size_t size) { abort(); }
HIDDEN void toy_mi_heap_destroy(void *heap) { getppid(); }
HIDDEN char *toy_mi_strdup(const char *text) { return strcpy(toy_mi_malloc(strlen(text) + 1), text); }

HIDDEN void *toy_mi_realloc(void *old, size_t size) {
    void *block = memcpy(toy_mi_malloc(size), old, size < size_of(old) ? size : size_of(old));
    toy_mi_free(old);
    return block;
}

FUNCTION(toy_mi_zalloc, "push %rbx; .cfi_def_cfa_offset 16; call toy_mi_malloc; pop %rbx; .cfi_def_cfa_offset 8; ret");
FUNCTION(toy_mi_cfree, "test %rdi, %rdi; jz 1f; jmp toy_mi_free; 1: ret");
// Two bytes.
FUNCTION(toy_mi_free_size, ".byte 0xeb, toy_mi_cfree - . - 1");
#ifdef TOO_SHORT
FUNCTION(toy_mi_pvalloc, "xor %eax, %eax; ret");
#endif
#ifdef JUMPED_INTO
FUNCTION(toy_mi_pvalloc, "xor %eax, %eax; 1: inc %eax; cmp %edi, %eax; jb 1b; ret");
#endif
void *toy_mi_zalloc(size_t);
void toy_mi_cfree(void *), toy_mi_free_size(void *, size_t);

// For stress.c.
void *linked_allocate(size_t size) { return toy_mi_zalloc(size); }
void linked_free(void *block) { toy_mi_free_size(block, 0); }
void *plugin_allocate(size_t size) { return toy_mi_malloc(size); }
void plugin_free(void *block) { toy_mi_cfree(block); }

NAMED void toy_calls(void) {
    REPEAT(20) {
        toy_mi_free(toy_mi_realloc(toy_mi_malloc(100), 2000));
        toy_mi_free_size(toy_mi_heap_calloc(NULL, 3, 10), 30);
        toy_mi_cfree(toy_mi_strdup("abc")), toy_mi_cfree(NULL);
    }
    toy_mi_zalloc(1 << 20);
}

__attribute__((constructor)) NAMED void toy_constructor(void) { toy_mi_free(toy_mi_malloc(7)); }
NAMED void toy_hides_frees(void) { REPEAT(3) toy_unpatched_release(toy_mi_malloc(8)); }
NAMED void toy_inlines(void) { REPEAT(10) toy_mi_free(toy__mi_malloc_generic(8)); }
NAMED void toy_destroys(void) { toy_mi_heap_destroy(NULL); }

#ifdef BREAKPOINT
static void set_breakpoint(void) {
    CHECK(mprotect((void *)((size_t)toy_mi_valloc & -4096), 4096, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    *(volatile char *)toy_mi_valloc = 0xcc;
}
__attribute__((section(".preinit_array"), used)) static void (*before_all)(void) = set_breakpoint;
#endif
