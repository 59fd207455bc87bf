// One thread, which must be the one that is borrowed. The argument says what it is doing. It prints a line
// when it is ready, exits with 1 if it notices anything, and with 0 once there is a file `end`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include "check.h"

static void *volatile kept;
static volatile sig_atomic_t ticks;

static int goes_on(void) { return access("end", F_OK) != 0; }
static void on_tick(int number) { (void)number, ticks++; }

static void stay_in_handler(int number) {
    (void)number, puts("ready"), fflush(stdout);
    while (goes_on()) usleep(10000);
}

// Nothing but a fatal signal gets a thread out of that wait, so it cannot be stopped.
static void *wait_for_vfork_child(void *unused) {
    if (!vfork()) stay_in_handler(0), _exit(0);
    return unused;
}

APART static void leak_slowly(void) { kept = malloc(50), CHECK(!usleep(2000)); }

static void kill_for(int call, int other_call) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, other_call, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){5, filter}));
}

int main(int count, char **arguments) {
#define IS(name) (count > 1 && !strcmp(arguments[1], name))
    allow_tracing();
    if (IS("handler")) return signal(SIGUSR1, stay_in_handler), raise(SIGUSR1);
    if (IS("vforking")) {
        pthread_t thread;
        CHECK(!pthread_create(&thread, NULL, wait_for_vfork_child, NULL));
        return pthread_join(thread, NULL);
    }
    if (IS("locked")) CHECK(!mlockall(MCL_CURRENT | MCL_FUTURE));
    if (IS("contained")) kill_for(SYS_pidfd_open, SYS_getrusage);
    if (IS("socketless")) kill_for(SYS_socket, SYS_socket);
    if (IS("allocating")) {
        signal(SIGALRM, on_tick);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    }
    static char signal_stack[1 << 16];
    sigset_t mask, none;
    sigemptyset(&mask), sigemptyset(&none), sigaddset(&mask, SIGUSR2), sigprocmask(SIG_SETMASK, &mask, NULL);
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    int epoll = epoll_create(1), first_free = dup(0);
    close(first_free);
    puts("ready"), fflush(stdout);
    CHECK(!dlopen("/no/such/library", RTLD_NOW));

    struct epoll_event event;
    while (goes_on()) {
        double start = now();
        if (IS("computing")) {
            keep_registers(20000000);
        } else if (IS("allocating")) {
            void *blocks[64] = {0};
            for (int i = 0; i < 100000; i++) free(blocks[i % 64]), blocks[i % 64] = malloc(2000 + i % 999);
            for (int i = 0; i < 64; i++) free(blocks[i]);
        } else if (IS("waiting")) {
            errno = EDOM;
            CHECK(!usleep(30000) && !poll(NULL, 0, 30) && !epoll_pwait(epoll, &event, 1, 30, &none));
            CHECK(errno == EDOM && now() - start >= 0.09);
        } else {
            leak_slowly();
        }
    }
    stack_t stack;
    CHECK(!sigprocmask(SIG_BLOCK, NULL, &mask) && sigismember(&mask, SIGUSR2) && !sigismember(&mask, SIGTERM));
    CHECK(!sigaltstack(NULL, &stack) && stack.ss_sp == signal_stack && dup(0) == first_free);
    const char *error = dlerror();
    CHECK(error && strstr(error, "/no/such/library"));
    return 0;
}
