// mimalloc's separate heaps and its rarer calls.
#include "common.h"

void *mi_heap_new(void), *mi_heap_malloc(void *, size_t), *mi_heap_realloc(void *, void *, size_t);
void *mi_heap_malloc_aligned(void *, size_t, size_t), *mi_heap_strdup(void *, const char *);
void *mi_heap_recalloc_aligned_at(void *, void *, size_t, size_t, size_t, size_t);
void *mi_realpath(const char *, char *), *mi_new_realloc(void *, size_t);
void mi_heap_destroy(void *);
int mi_reallocarr(void *, size_t, size_t);

NAMED void in_heap(void *heap) {
    free(mi_heap_realloc(heap, mi_heap_malloc(heap, 100), 200));
    CHECK(((size_t)mi_heap_recalloc_aligned_at(heap, NULL, 3, 100, 64, 8) + 8) % 64 == 0);
    mi_heap_strdup(heap, "abc");
    REPEAT(10) mi_heap_malloc_aligned(heap, 40, 256);
}

NAMED void rare(void) {
    void *block = mi_new_realloc(NULL, 100);
    CHECK(mi_reallocarr(&block, 10, 20) == 0);
    free(block);
}

NAMED void resolves(void) { free(mi_realpath("/", NULL)); }

int main(void) {
    void *heap = mi_heap_new();
    in_heap(heap);
    mi_heap_destroy(heap);
    rare();
    resolves();
}
