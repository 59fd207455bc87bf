// `shapes NAME` leaves blocks in one of the ways below, and exits. Functions named lose_* make lost blocks,
// and those named hold_* make held ones.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define APART __attribute__((noinline))

struct node {
    struct node *next;
    void *payload;
    char rest[24];
};

void *volatile last, *volatile kept[8];
struct node **volatile cache;

APART void lose_block(size_t size) {
    last = malloc(size);
    last = NULL;
}

APART void *hold_block(size_t size) { return malloc(size); }

APART void *make_payload(void) { return malloc(100); }

APART struct node *make_list(int length) {
    struct node *first = NULL;
    while (length--) {
        struct node *node = malloc(sizeof *node);
        node->next = first;
        node->payload = make_payload();
        first = node;
    }
    return first;
}

// The size of 24 makes the last block overlap the header of the next chunk, to which glibc points.
APART void plain(void) {
    for (int i = 0; i < 8; i++) kept[i] = hold_block(1024);
    lose_block(200);
    lose_block(200);
    lose_block(0);
    lose_block(1 << 20);
    lose_block(24);
}

APART void lose_list(void) {
    last = make_list(10);
    last = NULL;
}

APART void lose_ring(void) {
    struct node *first = make_list(3);
    first->next->next->next = first;
    last = first;
    last = NULL;
}

APART void hold_table(void) { cache = calloc(16, sizeof *cache); }

APART void hold_entries(void) {
    for (int i = 0; i < 16; i++) cache[i] = make_list(4);
}

APART void lists(void) {
    hold_table();
    hold_entries();
    lose_list();
    lose_ring();
}

APART void lose_by_its_end(void) { kept[3] = (char *)malloc(40) + 40; }

APART void interior(void) {
    kept[0] = (char *)hold_block(100) + 37;
    kept[1] = (char *)hold_block(300000) + 299999;
    kept[2] = (char *)make_list(2) + 8;
    kept[4] = hold_block(0);
    lose_by_its_end();
}

// The only pointers are left in freed memory, which is then used again.
APART void lose_in_freed(size_t size) {
    void *volatile *array = malloc(size);
    for (size_t i = 4; i < 8; i++) array[i] = malloc(72);
    free((void *)array);
}

APART void stale(void) {
    lose_in_freed(64);
    lose_in_freed(200);
    kept[0] = hold_block(200);
    lose_in_freed(600);
    kept[1] = realloc(NULL, 600);
    lose_in_freed(5000);
    kept[2] = realloc(hold_block(8), 5000);
    lose_in_freed(100000);
    kept[3] = hold_block(100000);
    void **moved = malloc(16);
    moved[1] = hold_block(33);
    kept[4] = realloc(moved, 400000);
}

// Some programs fill all that is usable, and `realloc` keeps that.
APART void usable(void) {
    for (int i = 0; i < 2; i++) {
        void **block = malloc(36);
        size_t end = malloc_usable_size(block) / sizeof *block - 1;
        void *inner = block[end] = hold_block(50);
        if (i == 1 && (block = realloc(block, 3000))[end] != inner) abort();
        kept[i] = block;
    }
}

static __thread void *volatile own;
static sem_t ready;

static void *stays(void *argument) {
    void *volatile local = hold_block(111);
    own = hold_block(112);
    lose_block(113);
    sem_post(&ready);
    for (;;) pause();
    return local;
}

APART void *lose_at_thread_end(void *argument) {
    void *volatile local = malloc(121);
    own = malloc(122);
    local = local;
    return malloc(123);
}

APART void threads(void) {
    pthread_t thread;
    sem_init(&ready, 0, 0);
    own = hold_block(110);
    pthread_create(&thread, NULL, stays, hold_block(114));
    sem_wait(&ready);
    pthread_create(&thread, NULL, lose_at_thread_end, NULL);
    pthread_join(thread, NULL);
}

APART void **map(int sharing) {
    void **words = mmap(NULL, 2 << 20, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    words[100000] = malloc(64);
    return words;
}

APART void hold_in_mappings(void) {
    map(MAP_PRIVATE);
    map(MAP_SHARED);
}

APART void read_only(void) { mprotect(map(MAP_PRIVATE), 2 << 20, PROT_READ); }

APART void lose_with_mapping(void) { munmap(map(MAP_PRIVATE), 2 << 20); }

APART void mappings(void) {
    hold_in_mappings();
    lose_with_mapping();
}

APART void in_child(void) {
    cache[0] = hold_block(77);
    lose_in_freed(200);
    lose_block(55);
}

APART void forked(void) {
    hold_table();
    if (fork() == 0) {
        in_child();
        exit(0);
    }
    wait(NULL);
}

APART void leave(void) {
    lose_block(60);
    exit(0);
}

// One pointer is on the stack, and the other may be in a register that `exit` saves.
APART void exits_inside(void) {
    void *volatile on_stack = hold_block(61);
    void *in_register = hold_block(62);
    void (*volatile call)(void) = leave;
    call();
    free(in_register);
    free(on_stack);
}

static ucontext_t outer, inner;

static void suspends(void) {
    void *volatile local = hold_block(81);
    swapcontext(&inner, &outer);
    free(local);
}

APART void libraries(void) {
    puts(dlopen("libm.so.6", RTLD_NOW) && !dlopen("/absent", RTLD_NOW) && fopen("/dev/null", "r") ? "" : "?");
    setenv("SHAPES", "1", 1);
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = malloc(64 << 10), .ss_size = 64 << 10};
    makecontext(&inner, suspends, 0);
    swapcontext(&outer, &inner);
}

int main(int count, char **arguments) {
#define SHAPE(name) if (!strcmp(arguments[1], #name)) return name(), 0;
    SHAPE(plain) SHAPE(lists) SHAPE(interior) SHAPE(stale) SHAPE(usable) SHAPE(threads) SHAPE(mappings)
    SHAPE(read_only) SHAPE(forked) SHAPE(exits_inside) SHAPE(libraries)
    return 2;
}
