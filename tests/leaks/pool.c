// Pieces of a pool hold blocks of `malloc`. One piece is kept, and one is lost.
#include <stdlib.h>
#include <string.h>

#include "heaplapse.h"

#define APART __attribute__((noinline))

char *volatile pool;
size_t used = 64;
void **volatile kept, **volatile last;

APART void **take(void) {
    char *piece = pool + (used += 64);
    heaplapse_alloc(piece, 64);
    if (piece[63] != 1) abort();
    return (void **)piece;
}

APART void lose_piece(void) {
    last = take();
    last[0] = malloc(300);
    last = NULL;
}

int main(void) {
    pool = memset(malloc(4096), 1, 4096);
    kept = take();
    kept[0] = malloc(200);
    lose_piece();
}
