/* Fills the heap, says so, and prints the longest time in seconds that it did not run until stdin ended.
   Usage: scanned BLOCK_BYTES POINTERS_IN_EACH MIB */
#include <poll.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "common.h"

void ***volatile all;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    size_t bytes = atol(argv[1]), pointers = atol(argv[2]), count = (size_t)(atof(argv[3]) * 1048576) / bytes;
    uint64_t state = seed_for(0);
    all = malloc(count * sizeof *all);
    for (size_t i = 0; i < count; i++) {
        all[i] = malloc(bytes);
        for (size_t word = 0; word < bytes / 8; word++)
            all[i][word] = word < pointers ? (void *)all[next_random(&state) % (i + 1)] : (void *)next_random(&state);
    }
    puts("ready");
    fflush(stdout);
    double longest = 0;
    for (double last = now(); poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 1) <= 0; last = now())
        if (now() - last > longest) longest = now() - last;
    printf("%f\n", longest);
    fflush(stdout);
    /* Past the scan at exit. */
    syscall(SYS_exit_group, 0);
}
