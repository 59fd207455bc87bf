// resident GIB PROCESSES SECONDS: holds that much in small pages, forks, and keeps mapping and unmapping a little.
// Says "ready", and at the end how many milliseconds the slowest of those calls took.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    size_t bytes = atof(argv[1]) * (1 << 30), step = bytes / 32;
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    char *volatile held = malloc(bytes);
    for (size_t at = 0; at < bytes; at += 4096) held[at] = 1;
    for (int i = 1; i < atoi(argv[2]); i++)
        if (!fork()) _exit(sleep(atoi(argv[3]) + 1));
    puts("ready");
    fflush(stdout);

    // Resident memory swings, so that there is always a reason to read it again.
    double slowest = 0, end = now() + atoi(argv[3]);
    for (char *swing = 0; now() < end;) {
        if (swing) free(swing), swing = 0;
        else held = swing = memset(malloc(step), 1, step);
        for (int i = 0; i < 250; i++) {
            double start = now();
            munmap(mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
            double taken = now() - start;
            if (taken > slowest) slowest = taken;
            usleep(2000);
        }
    }
    printf("%.2f\n", slowest * 1e3);
    fflush(stdout);
    while (wait(0) > 0) {}
}
