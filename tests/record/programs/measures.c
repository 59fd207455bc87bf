// Known amounts of I/O, mapped memory, CPU time and waiting.
#include "common.h"
#include <arpa/inet.h>
#include <sys/un.h>
#include <time.h>

#define MIB (1L << 20)
#define MAP(at, bytes, flags) mmap(at, bytes, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0)

static char buffer[4096];

static void run_thread(void *(*routine)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, routine, argument) == 0 && pthread_join(thread, NULL) == 0);
}

static void *raw(void *unused) {
    pthread_setname_np(pthread_self(), "raw");
    int file = open("/dev/zero", O_RDWR);
    REPEAT(3) syscall(SYS_read, file, buffer, 1000);
    REPEAT(2) syscall(SYS_write, file, buffer, 70);
    return (void *)read(file, buffer, 5);
}

// Makes only calls that the hooks see, over many of the collector's samples.
static void *busy(void *unused) {
    pthread_setname_np(pthread_self(), "busy");
    int file = open("/dev/zero", O_RDONLY);
    REPEAT(300000) read(file, buffer, 1000);
    return NULL;
}

// Makes the recorder look at files and /proc as much as it ever does.
static void *quiet(void *unused) {
    pthread_setname_np(pthread_self(), "quiet");
    REPEAT(32) branch(round, 5);
    REPEAT(3) execl("./measures.c", "cannot run", NULL), execl("./not-a-program", "cannot run", NULL);
    return NULL;
}

static void talk(int family, struct sockaddr *address, socklen_t length) {
    int listener = socket(family, SOCK_STREAM, 0), client = socket(family, SOCK_STREAM, 0);
    CHECK(bind(listener, address, length) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, address, &length) == 0 && connect(client, address, length) == 0);
    int server = accept(listener, NULL, NULL);
    CHECK(write(client, buffer, 30) == 30 && recv(server, buffer, 30, MSG_WAITALL) == 30);
    CHECK(send(server, buffer, 500, 0) == 500 && recv(client, buffer, 500, MSG_WAITALL) == 500);
    close(client), close(server), close(listener);
}

NAMED char *trimmed(void) { return MAP(NULL, 8 * MIB, MAP_PRIVATE); }
NAMED char *small(void) { return MAP(NULL, MIB, MAP_PRIVATE); }
NAMED char *grown(char *old) { return mremap(old, MIB, 4 * MIB, MREMAP_MAYMOVE); }
NAMED char *on_top(char *at) { return MAP(at, MIB, MAP_SHARED | MAP_FIXED); }
NAMED void not_mappings(void) {
    free(malloc(64 * MIB));
    mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, open("common.h", O_RDONLY), 0);
    MAP(NULL, -1ul / 2, MAP_PRIVATE);
}

static void *spin(void *unused) {
    prctl(PR_SET_NAME, "first name");
    pthread_setname_np(pthread_self(), "spin\033[2J\xff");
    for (struct timespec used = {0}; used.tv_nsec < 50000000;) clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return NULL;
}

static void *waits(void *unused) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    pthread_setname_np(pthread_self(), "waits");
    pthread_mutex_lock(&mutex);
    REPEAT(3) {
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_sec += (until.tv_nsec + 5000000) / 1000000000;
        until.tv_nsec = (until.tv_nsec + 5000000) % 1000000000;
        pthread_cond_clockwait(&never, &mutex, CLOCK_MONOTONIC, &until);
    }
    return NULL;
}

static double process_seconds(void) {
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec + used.tv_nsec / 1e9;
}

// Leaves the kernel's own figure for the test to compare with.
static void write_seconds(const char *name, double seconds) {
    FILE *file = fopen(name, "w");
    CHECK(file && fprintf(file, "%f", seconds) > 0 && fclose(file) == 0);
}

int main(int argc, char **argv) {
    SCENE("raw") run_thread(raw, NULL), run_thread(quiet, NULL);
    SCENE("busy") run_thread(busy, NULL);
    SCENE("execs") execv(argv[2], argv + 2);
    SCENE("peers") {
        struct sockaddr_in loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
        talk(AF_INET, (struct sockaddr *)&loopback, sizeof loopback);
        talk(AF_UNIX, (struct sockaddr *)&(struct sockaddr_un){AF_UNIX, "socket"}, sizeof(struct sockaddr_un));
        printf("%d", ntohs(loopback.sin_port));
    }
    SCENE("maps") {
        char *start = trimmed();
        munmap(start + MIB, 2 * MIB);
        munmap(start + 2 * MIB, 2 * MIB);
        on_top(start + 7 * MIB);
        munmap(grown(small()), MIB);
        not_mappings();
        if (fork() == 0) _exit(munmap(start, MIB));
        wait(NULL);
    }
    SCENE("vitals") {
        if (fork() != 0) {
            struct rusage child;
            CHECK(wait3(NULL, 0, &child) > 0);
            double microseconds = child.ru_utime.tv_usec + child.ru_stime.tv_usec;
            write_seconds("child.cpu", child.ru_utime.tv_sec + child.ru_stime.tv_sec + microseconds / 1e6);
            return 0;
        }
        free(memset(malloc(32 * MIB), 1, 32 * MIB));
        run_thread(spin, NULL);
        double before = process_seconds();
        run_thread(waits, NULL);
        write_seconds("waits.cpu", process_seconds() - before);
        if (argc > 2) execv(argv[2], argv + 2);
    }
    return 0;
}
