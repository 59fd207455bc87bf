/* A brief spike: one step copies a small table 64 times over, and sets the job's memory limit. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { TABLE_BYTES = 1 << 20, VIEWS = 64, STEPS = 20 };

static char *load_table(void) {
    char *table = malloc(TABLE_BYTES);
    if (!table) exit(1);
    return memset(table, 1, TABLE_BYTES);
}

static long export_views(const char *table) {
    char *views = malloc((size_t)VIEWS * TABLE_BYTES); /* the spike: one view at a time would do */
    if (!views) exit(1);
    long sum = 0;
    for (size_t view = 0; view < VIEWS; view++) memcpy(views + view * TABLE_BYTES, table, TABLE_BYTES);
    for (size_t at = 0; at < (size_t)VIEWS * TABLE_BYTES; at += 4096) sum += views[at];
    free(views);
    return sum;
}

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int main(void) {
    char *table = load_table();
    /* The later steps take as long as the export did, so it is brief on a slow machine too. */
    long export_us = 0;
    for (int step = 0; step < STEPS; step++) {
        if (step == STEPS / 2) {
            long start_us = microseconds();
            printf("exported %ld pages\n", export_views(table));
            export_us = microseconds() - start_us;
        }
        usleep(100000 + export_us);
    }
    free(table);
    return 0;
}
