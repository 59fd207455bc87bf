// A program with three phases, each of which allocates at a site of its own.
#include "common.h"
#include "heaplapse.h"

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
    SCENE("marked") {
        char name[300] = "";
        REPEAT(149) strcat(name, "é");
        heaplapse_mark("phase"), load(), heaplapse_mark("phase"), serve(), heaplapse_mark("phase"), unload();
        heaplapse_mark(name);
    }
    SCENE("flood") {
        char name[32];
        REPEAT(200000) sprintf(name, "request %ld", round), heaplapse_mark(name), free(malloc(1));
        load(), heaplapse_mark("done"), serve();
    }
    SCENE("children") {
        load();
        pid_t child = fork();
        if (child == 0) heaplapse_mark("child"), _exit(0);
        CHECK(status_of(child) == 0);
        serve();
    }
    SCENE("unheard") {
        struct rusage before, after;
        mark("started"), await_mark("stopped"), heaplapse_mark("late");
        getrusage(RUSAGE_SELF, &before);
        REPEAT(9) heaplapse_mark("late");
        getrusage(RUSAGE_SELF, &after);
        mark("stopped-done");
        CHECK(after.ru_nvcsw < before.ru_nvcsw + 9);
    }
}
