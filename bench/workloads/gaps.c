// Beside this many idle threads, allocates until its input ends, and prints the longest time in ms for which it did not run.
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

static double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

int main(int count, char **arguments) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    pthread_t thread;
    for (int left = count > 1 ? atoi(arguments[1]) : 0; left > 0; left--)
        if (pthread_create(&thread, NULL, idle, NULL)) return 1;
    puts("ready"), fflush(stdout);
    double longest = 0;
    for (double last = now_ms(), time; poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) == 0; last = time) {
        void *volatile block = malloc(100);
        free(block);
        if ((time = now_ms()) - last > longest) longest = time - last;
    }
    printf("%.1f\n", longest);
}
