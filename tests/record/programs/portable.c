// A little of everything that the recorder hooks, with known counts, for any glibc since 2.17.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile kept;

__attribute__((noinline)) static void in_child(void) { kept = malloc(3000); }

__attribute__((noinline)) static void *in_thread(void *unused) {
    for (int round = 0; round < 1000; round++) free(kept = malloc(100));
    return unused;
}

__attribute__((noinline)) static void in_main(void) { kept = realloc(calloc(10, 10), 500); }

int main(int argc, char **argv) {
    if (argc > 1) return in_child(), 0;
    pthread_t thread;
    int status;
    if (pthread_create(&thread, NULL, in_thread, NULL) || pthread_join(thread, NULL)) return 1;
    void *plugin = dlopen("libm.so.6", RTLD_NOW);
    if (!plugin || dlclose(plugin)) return 2;
    if (fork() == 0) return in_child(), execl(argv[0], argv[0], "again", NULL);
    if (wait(&status) < 0 || status != 0) return 3;
    in_main();
    FILE *file = fopen("version", "w");
    return !file || fputs(gnu_get_libc_version(), file) < 0 || fclose(file);
}
