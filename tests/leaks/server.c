// `server THREADS` keeps a cache that grows and loses a block now and then, while its threads resize tables
// that hold the only pointers to other blocks. It makes the file `ready`, and ends once there is a file `end`.
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define APART __attribute__((noinline))

struct entry {
    struct entry *next;
    char *text;
};

struct entry *volatile sessions;
void *volatile last;

APART char *copy_text(void) { return calloc(1, 4000); }

APART void remember(void) {
    struct entry *entry = malloc(sizeof *entry);
    *entry = (struct entry){sessions, copy_text()};
    sessions = entry;
}

APART void forget_to_free(void) {
    last = malloc(500);
    last = NULL;
}

static void *resize_for_ever(void *unused) {
    void **table = malloc(64 * sizeof *table);
    for (int i = 0; i < 64; i++) table[i] = malloc(40);
    for (unsigned round = 0;; round++) {
        table = realloc(table, round % 2 ? 600 : 200000);
        free(table[round % 64]);
        table[round % 64] = malloc(40);
        if (round % 64 == 0) usleep(200);
    }
}

int main(int count, char **arguments) {
    pthread_t thread;
    for (int i = atoi(arguments[1]); i > 0; i--) pthread_create(&thread, NULL, resize_for_ever, NULL);
    for (int i = 0; i < 7; i++) forget_to_free();
    for (int round = 0; access("end", F_OK) != 0; round++) {
        remember();
        if (round == 150) close(creat("ready", 0600));
        usleep(5000);
    }
    for (int i = 0; i < 3; i++) forget_to_free();
    while (sessions) {
        struct entry *first = sessions;
        sessions = first->next;
        free(first->text);
        free(first);
    }
}
