// Each thread waits or computes in its own way, and the program fails if any notices a stop.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, strerror(errno)), _exit(1)

enum { BYTES = 1 << 20 };
static unsigned char data[BYTES];
static int pipes[2][2], sockets[2];
static volatile sig_atomic_t signals;

static void on_signal(int number) { (void)number, signals++; }

static void *wait_in_epoll(void *unused) {
    struct epoll_event event;
    CHECK(epoll_wait(epoll_create(1), &event, 1, -1) == 1);
    return unused;
}

static void *wait_for_signal(void *unused) {
    sigset_t none;
    sigemptyset(&none);
    CHECK(sigwaitinfo(&none, NULL) > 0);
    return unused;
}

static void *start_threads(void *is_child) {
    for (pthread_t child; !is_child; usleep(100)) {
        CHECK(pthread_create(&child, NULL, start_threads, "child") == 0);
        pthread_join(child, NULL);
    }
    return NULL;
}

static void *write_whole(void *unused) {
    CHECK(write(pipes[0][1], data, BYTES) == BYTES);
    return unused;
}

static void *write_pieces(void *unused) {
    struct iovec pieces[] = {{data, 1000}, {data + 1000, 0}, {data + 1000, 500000}, {data + 501000, BYTES - 501000}};
    CHECK(writev(pipes[1][1], pieces, 4) == BYTES);
    return unused;
}

static void *send_message(void *unused) {
    struct iovec pieces[] = {{data, 10}, {data + 10, BYTES - 10}};
    CHECK(sendmsg(sockets[1], &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 2}, 0) == BYTES);
    return unused;
}

static void drain(int descriptor, size_t *at, size_t end) {
    static unsigned char got[BYTES];
    for (ssize_t length; *at < end; *at += length) {
        length = read(descriptor, got, end - *at);
        CHECK(length > 0 && memcmp(got, data + *at, length) == 0);
    }
}

// For each byte of input, it lets the writers get a little further, and answers with the signals so far.
int main(void) {
    for (int at = 0; at < BYTES; at++) data[at] = at % 251;
    CHECK(!pipe(pipes[0]) && !pipe(pipes[1]) && !socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    sigset_t counted;
    sigemptyset(&counted), sigaddset(&counted, SIGRTMIN);
    signal(SIGRTMIN, on_signal);
    sigprocmask(SIG_BLOCK, &counted, NULL);
    void *(*jobs[])(void *) = {write_whole, write_pieces, send_message, wait_in_epoll, wait_for_signal, start_threads};
    pthread_t threads[6];
    for (int job = 0; job < 6; job++) pthread_create(&threads[job], NULL, jobs[job], NULL);
    sigprocmask(SIG_UNBLOCK, &counted, NULL);

    int sources[] = {pipes[0][0], pipes[1][0], sockets[0]};
    size_t at[3] = {0};
    while (getchar() != EOF) {
        for (int source = 0; source < 3; source++) drain(sources[source], &at[source], at[source] + 8192);
        printf("%d\n", signals), fflush(stdout);
    }
    for (int source = 0; source < 3; source++) {
        drain(sources[source], &at[source], BYTES);
        pthread_join(threads[source], NULL);
    }
    return 0;
}
