// Strains the collector.
#include "common.h"

#include <grp.h>

NAMED void descend(int depth, long turns);
NAMED void left(int depth, long turns) { descend(depth, turns); }
NAMED void right(int depth, long turns) { descend(depth, turns); }
NAMED void descend(int depth, long turns) {
    if (depth == 0) free(malloc(32));
    else (turns & 1 ? left : right)(depth - 1, turns >> 1);
}

SITE(held, 1000)

int main(int argc, char **argv) {
    mark("ready");
    await_mark("go");
    // Each has about 60 frames, of which half are new.
    SCENE("stacks") REPEAT(atol(argv[2])) descend(30, random());
    // All children hold a block at once, until the file "release" is there.
    SCENE("crowd") {
        int ends[2];
        CHECK(pipe(ends) == 0);
        REPEAT(atol(argv[2])) if (fork() == 0) close(ends[1]), _exit(read(ends[0], held(), 1));
        await_mark("release");
        close(ends[1]);
        while (wait(NULL) > 0) {}
    }
    // Either the recorder or, after a wait, the collector must find the memory behind the groups.
    SCENE("groups") {
        static gid_t groups[4000];
        REPEAT(4000) groups[round] = 1000000 + round;
        CHECK(setgroups(4000, groups) == 0);
        memset(malloc(64 << 20), 1, 64 << 20);
        if (argc > 2) await_mark("release"), raise(SIGKILL);
    }
    mark("done");
    await_mark("release");
    return 5;
}
