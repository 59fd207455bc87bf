// Threads do all that is hard for the recorder at once, in an order that a seed picks, and tally what
// they allocate and write. It is linked with layered.c.
//
// Usage: stress SEED ROUNDS PLUGIN...
// It prints a line "FUNCTION BLOCKS BYTES" for each allocator, and "written 0 BYTES".
//
// To add an allocator that is linked in, link a file that defines `linked_allocate` and `linked_free`.
// A plugin defines `plugin_allocate` and `plugin_free`, and may bring its own allocator for them.
#include "common.h"
#include <stdatomic.h>
#include <sys/time.h>
#include <ucontext.h>

enum { WORKERS = 3, STACK = 256 << 10, HANDLER_BYTES = 1016, AUTODISARM = (int)(1u << 31) };

typedef void *Allocate(size_t);
typedef void Release(void *);
__attribute__((weak)) Allocate linked_allocate;
__attribute__((weak)) Release linked_free;

NAMED void *by_malloc(size_t size) { return malloc(size); }
NAMED void *by_layers(size_t size) { return calloc(1, size); }
NAMED void *by_linked(size_t size) { return linked_allocate(size); }
NAMED void *by_plugin(Allocate *allocate, size_t size) { return allocate(size); }
NAMED void *by_handler(void) { return malloc(HANDLER_BYTES); }

enum Tally { MALLOC, LAYERS, LINKED, PLUGIN, HANDLER, WRITTEN, TALLIES };
static const char *const NAMES[TALLIES] = {"by_malloc", "by_layers", "by_linked", "by_plugin", "by_handler", "written"};
// Shared with forked children.
static struct { atomic_long blocks, bytes; } *tallies;

static const struct { enum Tally tally; Allocate *allocate; Release *release; } ALLOCATORS[] = {
    {MALLOC, by_malloc, free}, {LAYERS, by_layers, free}, {LINKED, by_linked, linked_free}};

static int counted, uncounted, rounds, plugin_count;
static char **plugins;
static _Atomic(void *) handed_over[16];
static __thread unsigned seed;
// What a handler may do, given where the thread is.
static __thread volatile sig_atomic_t has_handler_block, is_writing, is_handlers_child;

static unsigned pick(unsigned choices) { return rand_r(&seed) % choices; }
static size_t pick_size(void) { return pick(50) ? 1 + pick(900) : 2000 + pick(300000); }

static void *tally(enum Tally which, size_t size, void *block) {
    CHECK(block);
    tallies[which].blocks++, tallies[which].bytes += size;
    return block;
}

static void write_counted(void) { tallies[WRITTEN].bytes += write(counted, "abc", 3); }

static void on_timer(int number) {
    int saved = errno;
    static atomic_uint ticks;
    write_counted();
    if (has_handler_block || is_writing) free(tally(HANDLER, HANDLER_BYTES, by_handler()));
    if (is_writing && ticks++ % 4 == 0) {
        pid_t child = _Fork();
        if (child == 0) is_handlers_child = 1;
        else CHECK(status_of(child) == 0);
    }
    errno = saved;
}

static void churn(void) {
    REPEAT(1 + pick(200)) {
        unsigned which = pick(linked_allocate ? 3 : 2);
        size_t size = pick_size();
        void *block = tally(ALLOCATORS[which].tally, size, ALLOCATORS[which].allocate(size));
        ALLOCATORS[which].release(block);
    }
}

static void hand_over(void) {
    REPEAT(20) {
        size_t size = pick_size();
        free(atomic_exchange(&handed_over[pick(16)], tally(MALLOC, size, by_malloc(size))));
    }
}

// A child of the handler finishes the write that was interrupted, so these are not tallied.
static void write_until_forked(void) {
    is_writing = 1;
    REPEAT(500) if (!is_handlers_child) write(uncounted, "a", 1);
    is_writing = 0;
    if (!is_handlers_child) return;
    write_counted();
    _exit(0);
}

static void fork_and_churn(void) {
    pid_t child = fork();
    if (child == 0) churn(), write_counted(), _exit(0);
    CHECK(status_of(child) == 0);
}

static void load_plugin(void) {
    void *plugin = dlopen(plugins[pick(plugin_count)], RTLD_NOW);
    CHECK(plugin);
    Allocate *allocate = dlsym(plugin, "plugin_allocate");
    Release *release = dlsym(plugin, "plugin_free");
    REPEAT(30) {
        size_t size = pick_size();
        release(tally(PLUGIN, size, by_plugin(allocate, size)));
    }
    dlclose(plugin);
}

static void *map_stack(void) {
    return mmap(NULL, STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static __thread ucontext_t scheduler, coroutine;

static void coroutine_main(void) {
    for (;;) churn(), swapcontext(&coroutine, &scheduler);
}

static void switch_stacks(void) {
    getcontext(&coroutine);
    void *stack = map_stack();
    coroutine.uc_stack = (stack_t){stack, 0, STACK};
    makecontext(&coroutine, coroutine_main, 0);
    REPEAT(3) swapcontext(&scheduler, &coroutine), churn();
    munmap(stack, STACK);
}

static pthread_t start(void *(*work)(void *)) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, (void *)(long)rand_r(&seed)) == 0);
    return thread;
}

static void *short_thread(void *own_seed) {
    seed = (long)own_seed;
    churn(), hand_over();
    return NULL;
}

static void start_thread(void) { pthread_join(start(short_thread), NULL); }

static void *worker(void *own_seed) {
    static void (*const ACTIONS[])(void) = {churn,       hand_over,     write_until_forked, fork_and_churn,
                                            load_plugin, switch_stacks, start_thread};
    static atomic_int workers;
    seed = (long)own_seed;
    int flags[WORKERS] = {SS_DISABLE, 0, AUTODISARM};
    CHECK(sigaltstack(&(stack_t){map_stack(), flags[workers++], STACK}, NULL) == 0);
#ifdef WITH_GLIBC_MALLOC
    // glibc keeps this block in a list that only the handler uses, which may then interrupt `malloc`.
    free(malloc(HANDLER_BYTES));
    has_handler_block = 1;
#endif
    REPEAT(rounds) ACTIONS[pick(sizeof ACTIONS / sizeof *ACTIONS)]();
    has_handler_block = 0;
    return NULL;
}

static void tick(long microseconds) {
    setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

int main(int argc, char **argv) {
    seed = atoi(argv[1]), rounds = atoi(argv[2]), plugins = argv + 3, plugin_count = argc - 3;
    tallies = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    counted = open("/dev/null", O_WRONLY), uncounted = open("/dev/zero", O_WRONLY);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_timer, .sa_flags = SA_RESTART | SA_ONSTACK}, NULL);
    pthread_t workers[WORKERS];
    REPEAT(WORKERS) workers[round] = start(worker);
    // The kernel would give the first thread all the signals.
    sigset_t timer;
    sigemptyset(&timer), sigaddset(&timer, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &timer, NULL);
    tick(300);
    REPEAT(WORKERS) pthread_join(workers[round], NULL);
    tick(0);
    REPEAT(16) free(handed_over[round]);
    REPEAT(TALLIES) printf("%s %ld %ld\n", NAMES[round], tallies[round].blocks, tallies[round].bytes);
    return 0;
}
