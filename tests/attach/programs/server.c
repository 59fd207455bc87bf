// Does what it is told through the FIFO `orders`, a letter at a time, and prints a line for each. Meanwhile its
// threads wait and compute in many ways, and it exits with 1 if any of them notices anything.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "check.h"

enum { OLD_BLOCKS = 4096, FLOOD = 1 << 20 };
static void *old_blocks[OLD_BLOCKS], *volatile kept;
static int old_used, flood[2];
static void *(*volatile copied_malloc)(size_t), (*volatile copied_free)(void *);
static void *(*volatile libcs_read);
static sem_t asked, done;
static volatile double longest_gap;

APART static void leak_in_main(void) {
    for (int i = 0; i < 10; i++) kept = malloc(1000);
}

APART static void leak_in_old_thread(void) {
    for (int i = 0; i < 7; i++) kept = calloc(3, 100);
}

APART static void *leak_in_new_thread(void *unused) {
    for (int i = 0; i < 5; i++) kept = strdup("0123456789");
    return unused;
}

APART static void through_copies(void) {
    for (int i = 0; i < 20; i++) copied_free(malloc(64)), free(copied_malloc(36));
    CHECK(copied_free == free && copied_malloc == malloc);
}

APART static void use_old_blocks(void) {
    free(old_blocks[old_used++ % OLD_BLOCKS]);
    kept = realloc(old_blocks[old_used++ % OLD_BLOCKS], 5000);
}

APART static void other_calls(void) {
    void *block;
    CHECK(posix_memalign(&block, 16, 11) == 0);
    kept = aligned_alloc(64, 128);
    kept = realloc(realloc(NULL, 7), 300000);
    free(kept);
    kept = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(kept, 8192);
}

static void write_files(void) {
    FILE *stream = fopen("stream.txt", "w");
    int file = open("plain.txt", O_WRONLY | O_CREAT, 0644);
    CHECK(stream && fputs("twelve bytes", stream) >= 0 && !fclose(stream));
    CHECK(write(file, "seven b", 7) == 7 && !close(file));
}

static void *old_thread(void *unused) {
    for (;;) CHECK(!sem_wait(&asked)), leak_in_old_thread(), sem_post(&done);
    return unused;
}

static void work(void) {
    pthread_t thread;
    leak_in_main(), through_copies(), use_old_blocks(), other_calls(), write_files();
    sem_post(&asked);
    CHECK(!sem_wait(&done));
    CHECK(!pthread_create(&thread, NULL, leak_in_new_thread, NULL) && !pthread_join(thread, NULL));
    CHECK(dlsym(dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD), "read") == libcs_read);
}

static void call_plugin(const char *path) {
    void *plugin = dlopen(path, RTLD_LAZY);
    CHECK(plugin);
    ((void (*)(void))dlsym(plugin, "plugin_work"))();
}

APART static void leak_in_child(void) { kept = malloc(777); }

static void start_children(char *program) {
    pid_t child = fork();
    if (!child) leak_in_child(), _exit(0);
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK(!posix_spawn(&child, program, NULL, NULL, (char *[]){program, "child", NULL}, environ));
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

APART static void use_much_memory(int keeps_some) {
    enum { COUNT = 200000 };
    static void *blocks[COUNT];
    for (int i = 0; i < COUNT; i++) blocks[i] = malloc(500);
    for (int i = 0; i < COUNT; i++) if (!keeps_some || i % 7) free(blocks[i]);
    malloc_trim(0);
}

// A cache of 8 MiB, of which each call replaces a part.
APART static void renew_cache(int count) {
    static void *cache[2048];
    static int next;
    for (; count > 0; count--, next = (next + 1) % 2048) free(cache[next]), cache[next] = memset(malloc(4096), 1, 4096);
}

static void *churn(void *unused) {
    unsigned char *blocks[64] = {0};
    for (unsigned i = 0;; i++) {
        unsigned char **block = &blocks[i * 7 % 64];
        if (*block) CHECK((*block)[0] == (*block)[15]);
        *block = i % 3 ? (free(*block), malloc(16 + i % 900)) : realloc(*block, 16 + i % 5000);
        memset(*block, i, 16);
        if (i % 256 == 0) CHECK(!usleep(1000));
    }
    return unused;
}

static void *compute(void *unused) {
    for (;;) keep_registers(20000), CHECK(!usleep(1000));
    return unused;
}

static void *wait_in_turns(void *unused) {
    struct epoll_event event;
    int epoll = epoll_create(1);
    sigset_t none;
    sigemptyset(&none);
    for (;;) {
        double start = now();
        CHECK(epoll_wait(epoll, &event, 1, 10) == 0 && poll(NULL, 0, 10) == 0);
        CHECK(sigtimedwait(&none, NULL, &(struct timespec){0, 10000000}) < 0 && errno == EAGAIN);
        CHECK(now() - start >= 0.03);
    }
    return unused;
}

static void *write_to_full_pipe(void *unused) {
    static char bytes[FLOOD];
    for (;;) CHECK(write(flood[1], bytes, FLOOD) == FLOOD);
    return unused;
}

static void *come_and_go(void *is_child) {
    for (pthread_t thread; !is_child; usleep(5000)) {
        CHECK(!pthread_create(&thread, NULL, come_and_go, "child") && !pthread_join(thread, NULL));
        CHECK(!dlclose(dlopen("./passing", RTLD_NOW)));
    }
    free(malloc(1));
    return NULL;
}

static void *watch_gaps(void *unused) {
    for (double last = now(), time;; last = time) {
        CHECK(!usleep(1000));
        if ((time = now()) - last > longest_gap) longest_gap = time - last;
    }
    return unused;
}

int main(int count, char **arguments) {
    if (count > 1 && !strcmp(arguments[1], "child")) return leak_in_child(), 0;
    allow_tracing();
    for (int i = 0; i < OLD_BLOCKS; i++) old_blocks[i] = malloc(100);
    copied_malloc = malloc, copied_free = free, libcs_read = dlsym(dlopen("libc.so.6", RTLD_NOW), "read");
    CHECK(dlopen("./early", RTLD_LAZY) && !pipe(flood) && !sem_init(&asked, 0, 0) && !sem_init(&done, 0, 0));
    void *(*jobs[])(void *) = {old_thread, churn, compute, wait_in_turns, write_to_full_pipe, come_and_go, watch_gaps};
    pthread_t thread;
    for (int job = 0; job < (count > 1 ? 7 : 1); job++) CHECK(!pthread_create(&thread, NULL, jobs[job], NULL));

    int orders = open("orders", O_RDWR | O_CLOEXEC);
    for (char order = 0, sink[4096];; CHECK(read(orders, &order, 1) == 1)) {
        if (order == 'w') work();
        if (order == 'p') call_plugin("./early"), call_plugin("./late");
        if (order == 'c') start_children(arguments[0]);
        if (order == 'm' || order == 'h') use_much_memory(order == 'h');
        for (int i = 0; order == 't' && i < 100; i++) CHECK(!pthread_create(&thread, NULL, old_thread, NULL));
        if (order == 'R') renew_cache(2048);
        for (int i = 0; order == 'r' && i < 100; i++) renew_cache(20), usleep(15000);
        if (order == 'd') CHECK(read(flood[0], sink, sizeof sink) > 0);
        if (order == 'f' && !fork()) for (;;) free(malloc(10)), usleep(10000);
        if (order == 'q') exit(3);
        printf("%.0f ms\n", longest_gap * 1000), fflush(stdout);
    }
}
