// Resets and destroys arenas, by name and by number, beside blocks that stay.
#include "common.h"
#include <jemalloc/jemalloc.h>

static unsigned create(void) {
    unsigned arena;
    CHECK(mallctl("arenas.create", &arena, &(size_t){sizeof arena}, NULL, 0) == 0);
    return arena;
}

static int command(unsigned arena, const char *what) {
    char name[64];
    sprintf(name, "arena.%u.%s", arena, what);
    return mallctl(name, NULL, NULL, NULL, 0);
}

#define FILL(name) \
    NAMED void name(unsigned arena) { \
        REPEAT(300) CHECK(mallocx(1 + round * round, MALLOCX_ARENA(arena) | MALLOCX_TCACHE_NONE)); \
    }
FILL(destroyed) FILL(reset) FILL(by_number) FILL(stays) FILL(refused)

NAMED void in_place(void) {
    void *block = mallocx(100000, 0);
    CHECK(xallocx(block, 50000, 0, 0) >= 50000);
    dallocx(block, 0);
}

int main(void) {
    unsigned arenas[] = {create(), create(), create(), create()};
    destroyed(arenas[0]), reset(arenas[1]), by_number(arenas[2]), stays(arenas[3]), refused(0);
    CHECK(command(arenas[0], "destroy") == 0 && command(arenas[1], "reset") == 0 && command(0, "reset") != 0);
    size_t mib[3];
    CHECK(mallctlnametomib("arena.0.destroy", mib, &(size_t){3}) == 0);
    mib[1] = arenas[2];
    CHECK(mallctlbymib(mib, 3, NULL, NULL, NULL, 0) == 0);
    in_place();
}
