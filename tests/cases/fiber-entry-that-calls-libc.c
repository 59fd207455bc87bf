// A function whose unwind tables say that it is outermost, as a fiber's entry does, calls one function of the
// C library from two lines. The two stacks differ in their last frame alone.
//
// build: cc -O2 -g -fomit-frame-pointer -fno-builtin -fno-optimize-sibling-calls -o prog "$SRC"
// expect: site first_line allocations=101 allocated_bytes=404
// expect: site second_line allocations=211 allocated_bytes=1477
#include <stdlib.h>
#include <string.h>

#define SITE static inline __attribute__((always_inline))

SITE void first_line(void) { free(strdup("one")); }
SITE void second_line(void) { free(strdup("second")); }

__attribute__((noipa)) void fiber_entry(void) {
    __asm__ volatile(".cfi_undefined rip");
    for (int turn = 0; turn < 101; turn++) first_line();
    for (int turn = 0; turn < 211; turn++) second_line();
}

int main(void) { fiber_entry(); }
