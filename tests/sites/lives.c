/* Blocks of known lives. It prints the longest that `slept` can have lived, in seconds. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define SITE __attribute__((noinline))

SITE void *brief(void) { return malloc(24); }
SITE void *slept(size_t size) { return malloc(size); }
SITE void *handed_over(void) { return malloc(40); }
SITE void *resized(void *old, size_t size) { return realloc(old, size); }
SITE void *kept(void) { return malloc(8); }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void *release(void *block) {
    usleep(2000);
    free(block);
    return NULL;
}

int main(void) {
    static void *blocks[3000];
    for (int i = 0; i < 200000; i++) free(brief());
    double start = now();
    for (int i = 0; i < 3000; i++) blocks[i] = slept(i % 100 ? 8 + i % 200 : 70000);
    for (int i = 0; i < 200000; i++) free(brief());
    usleep(15000);
    for (int i = 0; i < 3000; i++) free(blocks[i]);
    printf("%f\n", now() - start);

    pthread_t thread;
    pthread_create(&thread, NULL, release, handed_over());
    pthread_join(thread, NULL);
    void *buffer = NULL;
    for (int i = 1; i <= 3; i++) buffer = resized(buffer, i * 100), usleep(2000);
    free(buffer);
    return !kept();
}
