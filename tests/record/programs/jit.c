// A JIT in miniature. Each piece of its code calls the next, and the last calls malloc through C.
// Usage: jit FAULT, where FAULT says what to do to the perf map. It prints its pid.
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <ucontext.h>
#include <unistd.h>

#define SITE static __attribute__((noipa))
enum { TIMES = 100, PIECE = 64 };

typedef void *Code(uintptr_t argument);
static unsigned char *next_piece;
static Code *outer, *without_frame, *with_rubbish;
static FILE *map;

#define WITH_FRAME "\x55\x48\x89\xe5"  // push rbp; mov rbp, rsp
#define WITHOUT_FRAME "\x55"           // push rbp, which only aligns the stack
#define WITH_RUBBISH "\x55\x48\x89\xfd"  // push rbp; mov rbp, rdi

static Code *generate(const char *name, const char *prologue, void *callee) {
    unsigned char *start = next_piece, *at = mempcpy(start, prologue, strlen(prologue));
    at = mempcpy(mempcpy(at, "\x48\xb8", 2), &callee, 8);  // mov rax, callee
    memcpy(at, "\xff\xd0\x5d\xc3", 4);                     // call rax; pop rbp; ret
    next_piece += PIECE;
    fprintf(map, "%lx %x an_earlier_tenant\n%lx %x %s\n", (long)start, PIECE, (long)start, PIECE, name);
    return (Code *)start;
}

SITE void *allocate(uintptr_t unused) { return malloc(1000); }

SITE void drive(void) {
    for (int i = 0; i < TIMES; i++) free(outer(0));
}

SITE void on_coroutine(void) { drive(); }

SITE __attribute__((optimize("no-omit-frame-pointer"))) void keeps_frame(void) {
    for (int i = 0; i < TIMES; i++) free(without_frame(0));
}

SITE void *return_address(void) { return __builtin_return_address(0); }
SITE void *bystander(void) { return return_address(); }

// The frame pointer leads up the stack to a real return address, but of a call that is over.
SITE void misleads(void) {
    uintptr_t frame[16] = {0, (uintptr_t)bystander()};
    for (int i = 0; i < TIMES; i++) free(with_rubbish((uintptr_t)frame));
}

int main(int count, char **arguments) {
    const char *fault = arguments[1];
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    printf("%d\n", getpid());
    unlink(path);
    if (!strcmp(fault, "pipe")) mkfifo(path, 0600);
    map = fopen(!strcmp(fault, "pipe") || !strcmp(fault, "missing") ? "/dev/null" : path, "w");
    next_piece = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!map || next_piece == MAP_FAILED) return 1;

    for (int i = 0; i < 20 && !strcmp(fault, "malformed"); i++) fputs("no such entry\n", map);
    outer = generate("jit_outer", WITH_FRAME, generate("jit_inner", WITH_FRAME, allocate));
    without_frame = generate("jit_without_frame", WITHOUT_FRAME, allocate);
    with_rubbish = generate("jit_with_rubbish", WITH_RUBBISH, allocate);
    if (strcmp(fault, "late")) fflush(map);
    if (!strcmp(fault, "stale")) futimens(fileno(map), (struct timespec[]){{1000}, {1000}});
    if (!strcmp(fault, "foreign") && fchown(fileno(map), 65534, 65534)) return 1;

    drive();
    keeps_frame();
    misleads();
    static char stack[1 << 16];
    ucontext_t first, second;
    getcontext(&second);
    second.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    second.uc_link = &first;
    makecontext(&second, on_coroutine, 0);
    swapcontext(&first, &second);
    usleep(300000);
    return 0;
}
