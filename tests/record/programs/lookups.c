// Programs and libraries that get between the recorder and the C library, or look past both.
// Each part is built by itself, with -DPART.
#include "common.h"
#include <link.h>
#include <malloc.h>
#include <mcheck.h>

#if defined(ASKS_FOR_NEXT)
// As Open MPI and UCX do, before they overwrite the code that they find.
void library(void) {
    const char *names[] = {"mmap", "munmap", "mremap", "syscall", "malloc", "free", "read", "execve"};
    REPEAT(8) {
        Dl_info next, in_libc;
        CHECK(dladdr(dlsym(RTLD_NEXT, names[round]), &next));
        CHECK(dladdr(dlsym(dlopen("libc.so.6", RTLD_NOW), names[round]), &in_libc));
        printf("%s: %s %s\n", names[round], next.dli_fname, in_libc.dli_fname);
    }
}

#elif defined(RESOLVER)
static void chosen(void) { puts("chosen"); }

// Runs as its module is relocated. FIRST_CALL is the first that any hook gets.
static void (*resolve(void))(void) {
    char byte, *none[] = {NULL};
    void *block;
    FIRST_CALL;
    free(realloc(malloc(10), 100));
    return chosen;
}

static void indirect(void) __attribute__((ifunc("resolve")));
void library(void) { indirect(); }

#elif defined(ALLOCATOR)
static _Alignas(16) char arena[1 << 22];
static size_t used;

void *malloc(size_t bytes) { return arena + __sync_fetch_and_add(&used, (bytes + 16) & ~15); }
void *calloc(size_t count, size_t each) { return malloc(count * each); }
void *realloc(void *old, size_t bytes) { return old ? memmove(malloc(bytes), old, bytes) : malloc(bytes); }
void *mallocx(size_t bytes, int flags) { return malloc(bytes); }
void free(void *block) {}
void tc_free_aligned_sized(void *block, size_t alignment, size_t bytes) {}
__attribute__((destructor)) static void report(void) { dprintf(1, "the arena %s\n", used ? "served" : "was idle"); }
void library(void) {}

#elif defined(COMPATIBILITY)
void *aligned_alloc(size_t alignment, size_t bytes) {
    void *block;
    return posix_memalign(&block, alignment, bytes) ? NULL : block;
}
void *calloc(size_t count, size_t each) { return memset(malloc(count * each), 0, count * each); }
void library(void) {}

#elif defined(DEEP_PLUGIN)
static void (*volatile release)(void *) = free;
__attribute__((constructor)) NAMED void constructs(void) { CHECK(malloc(7)); }

NAMED void *in_plugin(void) {
    void *block;
    CHECK(posix_memalign(&block, 64, 100) == 0);
    release(realloc(block, 200));
    free(calloc(3, 100));
    CHECK(write(open("/dev/null", O_WRONLY), "four", 4) == 4);
    return malloc(400);
}

void *run(void *unused) { return in_plugin(); }

#else
#define WEAK __attribute__((weak))
WEAK void library(void), *mallocx(size_t, int), tc_free_aligned_sized(void *, size_t, size_t);

#ifdef OWN_FUNCTIONS
static int own_calls;

int dl_iterate_phdr(int (*visit)(struct dl_phdr_info *, size_t, void *), void *data) {
    free(malloc(++own_calls));
    return 0;
}

size_t strlen(const char *text) { return own_calls++, strchr(text, 0) - text; }
int bcmp(const void *one, const void *other, size_t bytes) { return own_calls++, memcmp(one, other, bytes); }
void *memcpy(void *to, const void *from, size_t bytes) { return own_calls++, memmove(to, from, bytes); }
__attribute__((destructor)) static void report(void) { printf("%d calls\n", own_calls); }
#endif

NAMED void work(void) {
    free(malloc(100));
    free(calloc(10, 10));
}

NAMED void aligned(void) { free(aligned_alloc(64, 128)); }
NAMED void extended(void) { tc_free_aligned_sized(mallocx(100, 0), 16, 100); }

int main(int argc, char **argv) {
    if (library) library();
    SCENE("opens") {
        void *plugin = dlopen(argv[2], (argc > 3 ? RTLD_LAZY : RTLD_NOW) | RTLD_DEEPBIND);
        CHECK(plugin);
        void *(*run)(void *) = dlsym(plugin, "run");
        if (run) run(NULL);
        if (library) library();
    }
    SCENE("checks") {
        mtrace();
        printf("%zu\n", malloc_usable_size(malloc(100)));
    }
    SCENE("aligns") aligned();
    SCENE("extends") extended();
    work();
}
#endif
