// Enters the hooks while they are at work, in every way. It is linked with layered.c.
//
// Signals come from the processor's trap flag, and so at every single instruction. Each party
// allocates a size of its own, which glibc serves from a list of its own: that is safe alone too.
#include "common.h"
#include <initializer_list>
#include <setjmp.h>
#include <ucontext.h>

extern "C" void (*meanwhile)(void);

enum { TRAP_FLAG = 0x100, STACK = 128 << 10 };
static const int AUTODISARM = 1u << 31;
static int null;
static volatile long rounds, handled;
static volatile bool is_stepped = true;

NAMED void in_loop() { free(aligned_alloc(16, 40)); }
NAMED void in_handler() { free(aligned_alloc(16, 72)); }
NAMED void in_other() { free(aligned_alloc(16, 104)); }
SITE(in_child, 200)
SITE(afterwards, 400)

NAMED static void set_stepping(bool is_on) {
    if (is_on) __asm__ volatile("pushf; orl $0x100, (%rsp); popf");
    else __asm__ volatile("pushf; andl $~0x100, (%rsp); popf");
}

static greg_t *registers_of(void *context) { return ((ucontext_t *)context)->uc_mcontext.gregs; }

static void start_stepping(int, siginfo_t *, void *context) { registers_of(context)[REG_EFL] |= TRAP_FLAG; }

// Does what a timer's handler could do here. While signals are blocked that is nothing, and steps are
// slow, so they pause until SIGUSR1 gets through.
static void (*action)(greg_t *registers);
static void on_step(int, siginfo_t *, void *context) {
    if (!sigismember(&((ucontext_t *)context)->uc_sigmask, SIGUSR1)) return action(registers_of(context));
    registers_of(context)[REG_EFL] &= ~TRAP_FLAG;
    raise(SIGUSR1);
}

static void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction handling = {};
    handling.sa_sigaction = handler;
    handling.sa_flags = SA_SIGINFO | flags;
    CHECK(sigaction(signal, &handling, NULL) == 0);
}

NAMED static void stepped_round() {
    set_stepping(is_stepped);
    in_loop();
    write(null, "a", 1);
    set_stepping(false);
    rounds++;
}

static void allocate_and_write(greg_t *) {
    in_handler();
    write(null, "abc", 3);
    handled++;
}

static bool is_in_libc(greg_t address) {
    static const Dl_info libc = [] { Dl_info found; dladdr((void *)getpid, &found); return found; }();
    return (size_t)(address - (greg_t)libc.dli_fbase) < 0x190000;
}

static sigjmp_buf escape;
static volatile long steps_left;

// A jump out of glibc's own code would leave its lists broken, with or without the recorder.
static void jump_at_last(greg_t *registers) {
    if (--steps_left > 0 || is_in_libc(registers[REG_RIP])) return;
    handled++;
    siglongjmp(escape, 1);
}

static ucontext_t contexts[2];
static int running;

static void switch_sides() {
    running = !running;
    swapcontext(&contexts[!running], &contexts[running]);
}

static void switch_now_and_then(greg_t *) {
    static unsigned seed = 1;
    if (rand_r(&seed) % 24 == 0) switch_sides();
}

static volatile bool is_over;

static void other_side() {
    while (!is_over) {
        set_stepping(is_stepped);
        in_other();
        set_stepping(false);
        handled++;
        if (!is_stepped) switch_sides();
    }
    for (;;) switch_sides();
}

static void start_other_side(char *stack) {
    getcontext(&contexts[1]);
    contexts[1].uc_stack = {stack, 0, STACK};
    makecontext(&contexts[1], other_side, 0);
}

static volatile bool is_child, is_child_busy;

static void fork_and_return(greg_t *registers) {
    if (steps_left-- % (is_child_busy ? 40 : 7)) return;
    pid_t child = handled++ % 2 ? _Fork() : syscall(SYS_fork);
    if (child != 0) {
        CHECK(status_of(child) == 0);
        return;
    }
    is_child = true;
    if (is_child_busy) write(null, "abc", 3);
    registers[REG_EFL] &= ~TRAP_FLAG;
}

static void end_if_child() {
    if (!is_child) return;
    REPEAT(3) in_child();
    _exit(0);
}

static void write_at_last(greg_t *registers) {
    if (--steps_left > 0) return;
    registers[REG_EFL] &= ~TRAP_FLAG;
    write(null, "abc", 3);
    handled++;
}

static void *stop_stepping(void *) {
    set_stepping(false);
    return NULL;
}

static void *until_cancelled(void *) {
    pthread_cancel(pthread_self());
    meanwhile = [] { meanwhile = NULL, pthread_testcancel(); };
    in_loop();
    return NULL;
}

NAMED static void further_down(int depth, void (*work)()) {
    volatile char room[512];
    room[0] = 0;
    if (depth) further_down(depth - 1, work); else work();
}

NAMED void layers() {
    free(aligned_alloc(64, 1000));
    free(realloc(calloc(10, 20), 30));
}

NAMED static void allocators_own_needs() {
    malloc(5);
    mmap(NULL, 1 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static char *handler_frame;

NAMED static void write_and_fork(int, siginfo_t *, void *) {
    handler_frame = (char *)__builtin_frame_address(0);
    write(null, "abc", 3);
    if (_Fork() == 0) syscall(SYS_exit, 0);
}

// Runs after the recorder's own preparation for a fork.
static bool should_vfork;
static void vfork_and_write() {
    if (!should_vfork) return;
    pid_t child = vfork();
    if (child == 0) write(null, "abc", 3), _exit(0);
    CHECK(status_of(child) == 0);
}

__attribute__((section(".preinit_array"), used)) static void (*const register_first)() = [] {
    pthread_atfork(vfork_and_write, NULL, NULL);
};

static void *unwritable;

static void allow_and_fork(int, siginfo_t *, void *) {
    mprotect(unwritable, 1, PROT_READ | PROT_WRITE);
    pid_t child = _Fork();
    is_child = child == 0;
    CHECK(is_child || status_of(child) == 0);
}

int main(int argc, char **argv) {
    // These lie within the thread's own stack, above the calls that they interrupt.
    char stacks[2][STACK];
    null = open("/dev/null", O_WRONLY);
    is_in_libc(0);
    for (int size : {40, 72, 104}) free(malloc(size));
    const char *place = argc > 2 ? argv[2] : "same";
    stack_t alternate = {stacks[0], strcmp(place, "disarmed") ? 0 : AUTODISARM, STACK};
    CHECK(sigaltstack(&alternate, NULL) == 0);
    handle(SIGUSR1, start_stepping, 0);
    handle(SIGTRAP, on_step, strcmp(place, "same") ? SA_ONSTACK : 0);

    SCENE("layers") {
        meanwhile = allocators_own_needs;
        REPEAT(100) layers();
    }
    SCENE("allocates") {
        REPEAT(10) in_loop(), rounds++;
        action = allocate_and_write;
        REPEAT(2) stepped_round();
    }
    SCENE("jumps") {
        action = jump_at_last;
        for (volatile int step = 1; step < 600; step += 3) {
            REPEAT(10) in_loop(), rounds++;
            steps_left = step;
            if (!sigsetjmp(escape, 1)) stepped_round();
            sigaltstack(&alternate, NULL);
        }
    }
    SCENE("preempts") {
        start_other_side(stacks[1]);
        action = switch_now_and_then;
        // The first rounds make both stacks known, which takes too many steps to interrupt each.
        REPEAT(30) {
            is_stepped = round >= 20;
            stepped_round();
            if (!is_stepped) switch_sides();
        }
        is_over = true;
        action = [](greg_t *) {};
        switch_sides();
    }
    SCENE("yields") {
        start_other_side(stacks[1]);
        is_stepped = false;
        meanwhile = switch_sides;
        REPEAT(1000) in_loop(), rounds++;
        is_over = true;
        switch_sides();
    }
    SCENE("throws") {
        REPEAT(20000) {
            meanwhile = [] { meanwhile = NULL; throw 1; };
            try {
                further_down(round % 7, in_loop);
            } catch (int) {
                handled++;
            }
            if (round % 3) further_down(round % 5, in_loop), rounds++;
        }
    }
    SCENE("cancels") REPEAT(200) {
        pthread_t thread;
        void *result;
        CHECK(pthread_create(&thread, NULL, until_cancelled, NULL) == 0 && pthread_join(thread, &result) == 0);
        handled += result == PTHREAD_CANCELED;
    }
    SCENE("forks") {
        REPEAT(10) in_loop(), rounds++;
        is_child_busy = argc > 3;
        action = fork_and_return;
        stepped_round();
        end_if_child();
    }
    SCENE("allocator-forks") {
        meanwhile = [] {
            meanwhile = NULL;
            pid_t child = fork();
            is_child = child == 0;
            CHECK(is_child || status_of(child) == 0);
        };
        in_loop(), rounds++, handled++;
        end_if_child();
    }
    SCENE("depth") {
        write(null, "a", 1);
        if (_Fork() == 0) _exit(0);
        memset(stacks[0], 1, STACK);
        handle(SIGUSR2, write_and_fork, SA_ONSTACK);
        meanwhile = [] { raise(SIGUSR2); };
        in_loop();
        char *lowest = stacks[0];
        while (*lowest == 1) lowest++;
        handled = handler_frame - lowest;
        while (wait(NULL) > 0) {}
    }
    SCENE("vforks") {
        REPEAT(10) in_loop(), rounds++;
        should_vfork = true;
        pid_t child = fork();
        if (child == 0) _exit(0);
        CHECK(status_of(child) == 0);
    }
    SCENE("creator-forks") {
        // `pthread_create` faults as it stores the thread's id.
        unwritable = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        handle(SIGSEGV, allow_and_fork, SA_RESETHAND);
        void *result;
        CHECK(pthread_create((pthread_t *)unwritable, NULL, [](void *given) { return given; }, argv) == 0);
        CHECK(pthread_join(*(pthread_t *)unwritable, &result) == 0 && result == argv);
        end_if_child();
    }
    SCENE("starts") {
        // The signal waits for the new thread, which takes it before it reaches the recorder.
        sigset_t usr1, none;
        sigemptyset(&none), sigemptyset(&usr1), sigaddset(&usr1, SIGUSR1);
        sigprocmask(SIG_BLOCK, &usr1, NULL);
        action = write_at_last;
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setsigmask_np(&attributes, &none);
        for (; rounds < 100; rounds++) {
            pthread_t thread;
            steps_left = rounds * 3;
            kill(getpid(), SIGUSR1);
            CHECK(pthread_create(&thread, &attributes, stop_stepping, NULL) == 0);
            pthread_join(thread, NULL);
        }
    }
    meanwhile = NULL;
    further_down(20, [] { REPEAT(1000) afterwards(); });
    printf("%ld %ld\n", rounds, handled);
    return 0;
}
