// Prints how often Open MPI hears that memory goes back to the kernel, as its RDMA caches must.
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

// Open MPI's portability layer has these, in headers that are not for applications.
extern struct framework opal_memory_base_framework;
int mca_base_framework_open(struct framework *, int);
int opal_mem_hooks_register_release(void (*)(void *, size_t, void *, bool), void *);

// glibc gives each block of this size a mapping of its own.
enum { BYTES = 64 << 20 };

static volatile int releases;

static void released(void *start, size_t bytes, void *data, bool from_allocator) { releases += bytes >= BYTES; }

__attribute__((noinline)) static void give_back(void) {
    for (int round = 0; round < 20; round++) free(malloc(BYTES));
}

__attribute__((noinline)) static void unmap(void) {
    for (int round = 0; round < 10; round++)
        munmap(mmap(NULL, BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), BYTES);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    if (mca_base_framework_open(&opal_memory_base_framework, 0) != 0) return 1;
    if (opal_mem_hooks_register_release(released, NULL) != 0) return 2;
    give_back();
    unmap();
    printf("%d\n", releases);
    return MPI_Finalize();
}
