// Serves until it is killed, with a thread for each request, a child for every eighth, and a slow leak.
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

void *volatile kept;

__attribute__((noinline)) void leak(void) { kept = malloc(64); }

static void *request(void *size) { return malloc((size_t)size); }

int main(void) {
    static void *replies[200];
    for (size_t count = 0;; count++) {
        pthread_t thread;
        free(replies[count % 200]);
        pthread_create(&thread, NULL, request, (void *)(size_t)(16 + rand() % 4000));
        pthread_join(thread, &replies[count % 200]);
        leak();
        if (count % 8 == 0 && fork() == 0) {
            kept = malloc(1 << 20);
            _exit(0);
        }
        wait(NULL);
        usleep(2000);
    }
}
