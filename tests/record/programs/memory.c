// Locks its memory, forks in every way, and runs on stacks that go or are huge.
#include "common.h"
#include <ucontext.h>

SITE(in_child, 200)
SITE(in_parent, 100)
SITE(large, 3 << 20)

enum { STACK = 256 << 10, PATHS = 8192 };

static char *map(size_t bytes) { return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static long status_kib(const char *name) {
    static char text[1 << 14];
    int file = open("/proc/self/status", O_RDONLY);
    CHECK(read(file, text, sizeof text - 1) > 0 && close(file) == 0);
    return atol(strstr(text, name) + strlen(name));
}

static void limit_locks(rlim_t bytes) {
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}) == 0);
    // The limit does not bind root.
    CHECK(getuid() != 0 || setuid(65534) == 0);
}

static void fill_tables(void) { REPEAT(PATHS) branch(round, 13); }

static int child_main(void *unused) {
    REPEAT(10) in_child();
    _exit(0);
}

static void after_fork(pid_t child) {
    if (child == 0) child_main(NULL);
    CHECK(status_of(child) == 0);
    in_parent();
}

// Calls `function` on another stack, with the unwind tables that stack-switching libraries have.
void call_on_stack(void (*function)(void), void *top);
__asm__(".text\n.type call_on_stack,@function\ncall_on_stack: .cfi_startproc\n"
        "push %rbp\n.cfi_def_cfa_offset 16\n.cfi_offset rbp,-16\n"
        "mov %rsp,%rbp\n.cfi_def_cfa_register rbp\n"
        "mov %rsi,%rsp\ncall *%rdi\nleave\n.cfi_def_cfa rsp,8\nret\n"
        ".cfi_endproc\n.size call_on_stack,.-call_on_stack");

static ucontext_t scheduler, starter, linked;
static char *stacks;

NAMED static void linked_main(void) {
    for (;;) {
        REPEAT(100) free(in_child());
        swapcontext(&linked, &scheduler);
    }
}

NAMED static void starter_main(void) { call_on_stack(linked_main, stacks + STACK); }

// The lowest of the stacks leads on to the next, which then goes.
static void *outlive_starter(void *unused) {
    getcontext(&starter);
    starter.uc_stack = (stack_t){stacks + STACK, 0, STACK};
    makecontext(&starter, starter_main, 0);
    swapcontext(&scheduler, &starter);
    munmap(stacks + STACK, STACK);
    swapcontext(&scheduler, &linked);
    return NULL;
}

static void run_thread(void *(*work)(void *), void *stack, size_t bytes) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    stack ? pthread_attr_setstack(&attributes, stack, bytes) : pthread_attr_setstacksize(&attributes, bytes);
    CHECK(pthread_create(&thread, &attributes, work, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

// A walk with all registers reads the unwind tables at every call, and a cached one never.
static void take_unwind_tables_away(int protection) {
    extern char __GNU_EH_FRAME_HDR[] __attribute__((visibility("hidden")));
    CHECK(mprotect((void *)((size_t)__GNU_EH_FRAME_HDR & -4096), 1, protection) == 0);
}

NAMED static void *below_huge_frame(void *unused) {
    char array[70 << 20];
    __asm__ volatile("" : : "r"(array) : "memory");
    for (volatile int round = 0; round < 100; round++) {
        take_unwind_tables_away(round > 20 ? PROT_NONE : PROT_READ);
        free(in_child());
        take_unwind_tables_away(PROT_READ);
    }
    return NULL;
}

// glibc's vector of thread-local blocks has entries of 16 bytes, and two more than the length before it says.
static void *print_vector_bytes(void *unused) {
    size_t *vector = ((size_t **)pthread_self())[1];
    dprintf(1, "%zu", 16 * (vector[-2] + 2));
    return NULL;
}

int main(int argc, char **argv) {
    SCENE("locks-first") {
        limit_locks(8 << 20);
        CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
        long before = status_kib("VmLck:");
        fill_tables();
        CHECK(status_kib("VmLck:") - before < 512 && large());
    }
    SCENE("locks-last") {
        fill_tables();
        limit_locks(4 << 20);
        CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
        // All of the program's own is locked, and the limit holds for it.
        CHECK(status_kib("VmLck:") > 2048 && !large());
        limit_locks(1 << 20);
        CHECK(mlockall(MCL_CURRENT) != 0 && errno == ENOMEM);
    }
    SCENE("locks-all-it-may") {
        limit_locks(4 << 20);
        CHECK(mlockall(MCL_FUTURE) == 0);
        free(malloc(24));
        while (map(4096) != MAP_FAILED) {}
        fill_tables();
    }
    SCENE("forks") {
        fill_tables();
        after_fork(fork());
        after_fork(_Fork());
        after_fork(syscall(SYS_fork));
        after_fork(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
        after_fork(clone(child_main, map(STACK) + STACK, SIGCHLD, NULL));
    }
    stacks = map(3 * STACK);
    SCENE("stack-goes") outlive_starter(NULL);
    SCENE("neighbour-goes") run_thread(outlive_starter, stacks + 2 * STACK, STACK);
    SCENE("huge-frame") run_thread(below_huge_frame, NULL, 80 << 20);
    SCENE("thread") run_thread(print_vector_bytes, NULL, STACK);
    return 0;
}
