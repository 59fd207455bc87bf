// Pools of every backing, wrappers, and wrong calls. Sites are named after the functions that announce.
#include "common.h"
#include "heaplapse.h"

#define MIB (1 << 20)

NAMED char *chunk(size_t bytes) { return malloc(bytes); }
NAMED char *region(size_t bytes) { return mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
NAMED void carve(char *at, size_t bytes) { heaplapse_alloc(at, bytes); }
NAMED void dropped(char *at, size_t bytes) { heaplapse_alloc(at, bytes); }
NAMED void wrong(void *at, size_t bytes) { heaplapse_alloc(at, bytes); }
SITE(bystander, 100)

NAMED char *wrapped(size_t header, size_t bytes) {
    char *block = (char *)malloc(header + bytes) + header;
    heaplapse_alloc(block, bytes);
    return block;
}

static unsigned next_random(unsigned *state) { return (*state = *state * 1103515245 + 12345) >> 8; }

static char shared[1 << 12];

static void *misuse(void *seed) {
    unsigned state = (size_t)seed;
    REPEAT(100000) {
        char *at = shared + next_random(&state) % 32 * 8;
        if (round % 2) wrong(at, next_random(&state) % 400);
        else heaplapse_free(at);
    }
    return 0;
}

static void *own_pool(void *unused) {
    char *pool = chunk(1 << 16);
    REPEAT(20000) {
        char *at = pool + round % 1000 * 48;
        if (round >= 1000) heaplapse_free(at);
        carve(at, 40);
    }
    return pool;
}

static void in_threads(void *(*work)(void *)) {
    pthread_t threads[4];
    REPEAT(4) CHECK(pthread_create(&threads[round], 0, work, (void *)round) == 0);
    REPEAT(4) CHECK(pthread_join(threads[round], 0) == 0);
}

int main(int argc, char **argv) {
    SCENE("backings") {
        static char in_data[1 << 16];
        char *pools[] = {in_data, chunk(1 << 16), chunk(MIB), region(MIB)};
        for (int pool = 0; pool < 4; pool++) {
            REPEAT(1000) carve(pools[pool] + round * 64, 64);
            REPEAT(400) heaplapse_free(pools[pool] + round * 64);
        }
        // From the top down, far from the start of its block.
        char *large = chunk(16 * MIB);
        REPEAT(100) carve(large + 16 * MIB - (round + 1) * 5000, 5000);
        CHECK(region(MIB) != MAP_FAILED && bystander());
    }
    SCENE("released") {
        // Each chunk has the address of the one before.
        REPEAT(50) {
            char *pool = chunk(4000);
            REPEAT(10) dropped(pool + round * 400, 400);
            free(pool);
        }
        char *pool = region(MIB);
        REPEAT(256) dropped(pool + round * 4096, 10);
        munmap(pool, MIB / 2);
        CHECK(munmap(pool + MIB / 2 + 1, 4096) != 0);
    }
    SCENE("packed") {
        // Every size at every alignment, and then again with the pool reset but nothing freed.
        char *pool = chunk(MIB), *at = pool;
        for (int size = 1; size <= 300; at += size++) carve(at, size);
        for (int size = 1, offset = 0; size <= 300; offset += size++) carve(pool + offset, size);
        for (int size = 1, offset = 0; size <= 100; offset += size++) heaplapse_free(pool + offset);
    }
    SCENE("wrappers") {
        for (size_t header = 0; header <= 16; header += 16) {
            for (int size = 1; size <= 300; size++) {
                char *block = wrapped(header, size);
                if (size % 2) heaplapse_free(block), free(block - header);
            }
        }
    }
    SCENE("threads") in_threads(own_pool);
    SCENE("fork") {
        char *pool = chunk(4096);
        carve(pool, 100);
        if (fork() == 0) {
            heaplapse_free(pool);
            dropped(pool + 200, 7);
            _exit(0);
        }
        CHECK(wait(0) > 0);
    }
    SCENE("wrong") {
        void *kept = bystander();
        errno = EDOM;
        wrong(0, 10), wrong((void *)-8, 4), wrong(shared, -1), wrong((void *)(1ul << 47), 1);
        heaplapse_free(0), heaplapse_free((void *)-1), heaplapse_free(kept), heaplapse_mark(0), heaplapse_mark("");
        CHECK(errno == EDOM);
        carve(shared, 0), heaplapse_free(shared), heaplapse_free(shared);
        misuse(0);
        in_threads(misuse);
        REPEAT(32) heaplapse_free(shared + round * 8);
    }
}
