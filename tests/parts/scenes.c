// Programs whose memory is known. `./scenes NAME` plays one, says "ready", and rests until the file `go` exists.
#define _GNU_SOURCE
#include <alloca.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1ul << 20)
#define SITE __attribute__((noipa))
#define SCENE(name) if (!strcmp(argv[1], name))

static void *volatile kept;
static char data[16 * MIB];

static void *fill(void *start, size_t bytes) {
    for (size_t at = 0; at < bytes; at += 4096) ((volatile char *)start)[at] = 1;
    return kept = start;
}

#define map(bytes, flags, file) mmap(0, bytes, PROT_READ | PROT_WRITE, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0)

static void rest(void) {
    (void)!write(1, "ready\n", 6);
    while (access("go", F_OK)) usleep(20000);
}

SITE static void *half_used_mapping(void) { return fill(map(48 * MIB, MAP_PRIVATE, -1), 24 * MIB); }
SITE static void *unused_mapping(void) { return fill(map(256 * MIB, MAP_PRIVATE, -1), MIB); }
SITE static void *table(size_t bytes) { return fill(malloc(bytes), bytes); }
SITE static void *over_reserve(void) { return fill(malloc(MIB), 1); }
SITE static void *record(size_t bytes) { return memset(malloc(bytes), 1, bytes); }
SITE static void *index_entry(size_t bytes) { return memset(malloc(bytes), 1, bytes); }

static void *deep(void *unused) {
    fill(alloca(6 * MIB), 6 * MIB);
    rest();
    return unused;
}

static void every_part(void) {
    table(40 * MIB);
    half_used_mapping();
    table(8 * MIB);
    fill(map(20 * MIB, MAP_SHARED, -1), 20 * MIB);
    int file = open("table.bin", O_RDWR | O_CREAT, 0600);
    if (ftruncate(file, 32 * MIB)) abort();
    fill(map(32 * MIB, MAP_SHARED, file), 32 * MIB);
    fill(data, sizeof data);
    pthread_attr_t large;
    pthread_attr_init(&large);
    pthread_attr_setstacksize(&large, 8 * MIB);
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], &large, deep, 0);
    rest();
    for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
}

static void workers(int copy) {
    char *heap = table(48 * MIB), *mapping = half_used_mapping();
    for (int i = 0; i < 3; i++)
        if (!fork()) {
            if (copy) fill(heap, 48 * MIB);
            kept = mapping;
            rest();
            _exit(0);
        }
    rest();
    while (wait(0) > 0) {}
}

// Four workers write a quarter each of one segment.
static void segment(void) {
    char *shared = map(64 * MIB, MAP_SHARED, -1);
    for (int i = 0; i < 4; i++)
        if (!fork()) fill(shared + i * 16 * MIB, 16 * MIB), rest(), _exit(0);
    while (wait(0) > 0) {}
}

// Fills 64 MiB with records, puts an entry after each `every`, and frees the records.
static void fragments(size_t every) {
    enum { RECORD = 1000, RECORDS = 64 * MIB / RECORD };
    void **records = table(RECORDS * sizeof *records);
    for (size_t i = 0; i < RECORDS; i++) {
        records[i] = record(RECORD);
        if (i % every == 0 || i == RECORDS - 1) kept = index_entry(40);
    }
    for (size_t i = 0; i < RECORDS; i++) free(records[i]);
    free(records);
    if (getenv("TRIM")) malloc_trim(0);
}

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t all_done;

static void *take_turn(void *unused) {
    enum { RECORDS = 16 * MIB / 1000 };
    static void *records[RECORDS];
    pthread_mutex_lock(&turn);
    for (size_t i = 0; i < RECORDS; i++) {
        records[i] = record(1000);
        if (i % 3 == 0) kept = index_entry(24);
    }
    for (size_t i = 0; i < RECORDS; i++) free(records[i]);
    pthread_mutex_unlock(&turn);
    pthread_barrier_wait(&all_done);
    return unused;
}

// Five threads need 16 MiB each, one after the other.
static void arenas(void) {
    pthread_t threads[5];
    pthread_barrier_init(&all_done, 0, 5);
    for (int i = 0; i < 5; i++) pthread_create(&threads[i], 0, take_turn, 0);
    for (int i = 0; i < 5; i++) pthread_join(threads[i], 0);
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    SCENE("parts") return every_part(), 0;
    SCENE("shared") return workers(0), 0;
    SCENE("copied") return workers(1), 0;
    SCENE("segment") return segment(), 0;
    SCENE("spike") return free(table(96 * MIB)), 0;
    SCENE("pinned") fragments(3);
    SCENE("trimmable") fragments(500);
    SCENE("idle") fragments(1 << 30);
    SCENE("arenas") arenas();
    SCENE("reserved") for (int i = 0; i < 100; i++) over_reserve();
    SCENE("unused") unused_mapping();
    SCENE("steady") table(64 * MIB);
    SCENE("private") prctl(PR_SET_DUMPABLE, 0), table(16 * MIB);
    rest();
}
