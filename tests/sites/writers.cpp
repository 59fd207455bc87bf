// Each function moves a number of bytes of its own, by a way of its own.
#include <csignal>
#include <cstdio>
#include <fcntl.h>
#include <fstream>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <thread>
#include <unistd.h>

#define SITE extern "C" __attribute__((noinline))

static char data[4 << 20];
static int log_file;

SITE void tiny_writes() {
    for (int i = 0; i < 20000; i++) (void)!write(log_file, data, 3);
}

SITE void one_large_write() { (void)!write(log_file, data, sizeof data); }

SITE void through_stdio() {
    FILE *file = fopen("stdio", "w");
    for (int i = 0; i < 1000; i++) fputs("0123456789", file);
    fclose(file);
}

SITE void through_streams() { std::ifstream("stdio").read(data, 20000); }

SITE void on_a_socket() {
    int pair[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    send(pair[0], data, 77, 0);
    recv(pair[1], data, 77, 0);
}

SITE void in_a_handler(int) { (void)!write(log_file, data, 5); }

// The stack has a guard page, and too little room for a walk.
static void signal_on_a_small_stack() {
    size_t frame = getauxval(AT_MINSIGSTKSZ);
    char *pages = (char *)mmap(nullptr, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages, 4096, PROT_NONE);
    stack_t stack = {pages + 4096, 0, (frame ? frame : 4096) + 768};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_handler = in_a_handler;
    action.sa_flags = SA_ONSTACK;
    sigaction(SIGUSR1, &action, nullptr);
    raise(SIGUSR1);
}

int main() {
    log_file = open("log", O_WRONLY | O_CREAT, 0600);
    tiny_writes();
    std::thread(one_large_write).join();
    through_stdio();
    through_streams();
    on_a_socket();
    signal_on_a_small_stack();
}
