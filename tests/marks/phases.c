// A program with three phases, each of which allocates at a site of its own.
#include "common.h"

static void *cache[100];

NAMED void load(void) {
    REPEAT(100) cache[round] = malloc(1000);
}

NAMED void serve(void) {
    REPEAT(30) CHECK(malloc(10));
}

NAMED void unload(void) {
    REPEAT(60) free(cache[round]);
    free(malloc(1));
}

#define STEP(name) await_mark(#name), name(), mark(#name "-done")

int main(int argc, char **argv) {
    SCENE("steps") {
        STEP(load), STEP(serve), STEP(unload);
        await_mark("exit");
    }
}
