// A library that builds some allocation functions on others, as compatibility layers and pools do.
#include "common.h"
#include <malloc.h>

// Runs in the middle of `aligned_alloc`, before it calls `malloc`.
void (*meanwhile)(void);

void *aligned_alloc(size_t alignment, size_t size) {
    if (meanwhile) meanwhile();
    return alignment <= 16 ? malloc(size) : memalign(alignment, size);
}

void *calloc(size_t count, size_t each) {
    void *block = aligned_alloc(16, count * each);
    return block ? memset(block, 0, count * each) : NULL;
}

void *realloc(void *old, size_t size) {
    void *block = malloc(size);
    size_t kept = malloc_usable_size(old);
    if (old) memcpy(block, old, kept < size ? kept : size);
    free(old);
    return block;
}
