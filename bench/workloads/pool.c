/* churn.c on a pool that announces its blocks: free lists by size, carved from chunks of malloc.
   With HEAPLAPSE_DISABLE it announces nothing. Usage: pool [threads] [scale] */
#include "../../include/heaplapse.h"
#include "common.h"

#define STEP 16
#define CHUNK (64 << 10)

struct header {
    struct header *next;
    size_t list;
};

static __thread struct header *lists[8192 / STEP];
static __thread char *unused, *end;

static NOINLINE void *pool_get(size_t size) {
    size_t list = (size + STEP - 1) / STEP, bytes = sizeof(struct header) + list * STEP;
    struct header *header = lists[list];
    if (header) {
        lists[list] = header->next;
    } else {
        if ((size_t)(end - unused) < bytes) end = (unused = malloc(CHUNK)) + CHUNK;
        header = (struct header *)unused;
        unused += bytes;
        header->list = list;
    }
    heaplapse_alloc(header + 1, size);
    return header + 1;
}

static NOINLINE void pool_put(void *block) {
    if (!block) return;
    heaplapse_free(block);
    struct header *header = (struct header *)block - 1;
    header->next = lists[header->list];
    lists[header->list] = header;
}

#define malloc pool_get
#define free pool_put
#include "churn.c"
