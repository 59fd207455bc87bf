/* COUNT of one thing, for memory and scaling. With SECONDS, it then prints "idle" and sleeps.
   Usage: many threads|short-threads|blocks|mixed-blocks|stacks|processes COUNT [SECONDS] */
#include "common.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define STACK_BITS 20

static pthread_barrier_t all_alive;
static void *volatile kept;

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "many: cannot %s\n", what);
    exit(1);
}

static NOINLINE void keep_block(void) {
    void **block = malloc(48);
    require(block != NULL, "allocate");
    *block = kept;
    kept = block;
}

/* From 8 to 300 bytes, and written in full. */
static NOINLINE void keep_mixed_block(void) {
    size_t size = 8 + random() % 293;
    void **block = malloc(size);
    require(block != NULL, "allocate");
    memset(block, 1, size);
    *block = kept;
    kept = block;
}

static void *thread_body(void *barrier) {
    keep_block();
    if (barrier) pthread_barrier_wait(barrier);
    return NULL;
}

static void threads(long count) {
    pthread_t *handles = calloc(count, sizeof *handles);
    pthread_barrier_init(&all_alive, NULL, count);
    for (long i = 0; i < count; i++)
        require(handles && !pthread_create(&handles[i], NULL, thread_body, &all_alive), "start a thread");
    for (long i = 0; i < count; i++) pthread_join(handles[i], NULL);
}

static void short_thread(void) {
    pthread_t handle;
    require(!pthread_create(&handle, NULL, thread_body, NULL), "start a thread");
    pthread_join(handle, NULL);
}

/* Each bit of path picks one of two call instructions, so each path is a stack of its own. */
static NOINLINE void descend(int depth, long path) {
    if (depth == 0) {
        keep_block();
        KEEP_FRAME();
    } else if (path & 1) {
        descend(depth - 1, path >> 1);
        __asm__ volatile("nop");
    } else {
        descend(depth - 1, path >> 1);
        __asm__ volatile("nop; nop");
    }
}

static void process(void) {
    pid_t child = fork();
    require(child >= 0, "fork");
    if (child == 0) {
        keep_block();
        _exit(0);
    }
    waitpid(child, NULL, 0);
}

int main(int argc, char **argv) {
    long count = argc > 2 ? atol(argv[2]) : 0;
    require(count > 0, "read the arguments: KIND COUNT [SECONDS]");
    const char *kind = argv[1];
    if (!strcmp(kind, "threads")) threads(count);
    else if (!strcmp(kind, "short-threads")) while (count--) short_thread();
    else if (!strcmp(kind, "blocks")) while (count--) keep_block();
    else if (!strcmp(kind, "mixed-blocks")) while (count--) keep_mixed_block();
    else if (!strcmp(kind, "stacks")) while (count--) descend(STACK_BITS, count);
    else if (!strcmp(kind, "processes")) while (count--) process();
    else require(0, "make that kind");
    if (argc > 3) {
        puts("idle");
        fflush(stdout);
        sleep(atoi(argv[3]));
    }
    return 0;
}
