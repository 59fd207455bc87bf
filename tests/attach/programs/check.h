// What the programs that are attached to share.
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline, noclone))
#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, strerror(errno)), _exit(1)))

// Under Yama, a user may otherwise trace only descendants.
static inline void allow_tracing(void) { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

// Spins with known values in the vector registers, those that a call may change, the red zone and `errno`.
APART static void keep_registers(long rounds) {
    unsigned char before[16][32], after[16][32];
    for (unsigned at = 0; at < sizeof before; at++) before[at / 32][at % 32] = at * 37 + 1;
    memcpy(after, before, sizeof before);
    long has_avx = __builtin_cpu_supports("avx"), sum;
    errno = EDOM;
    __asm__ volatile(
        "test %[avx], %[avx]; jz 1f\n"
        ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n vmovdqu 32*\\n(%[before]), %%ymm\\n\n .endr\n"
        "1: .irp n,8,9,10,11\n mov $\\n, %%r\\n\n .endr\n"
        "movq $100, -120(%%rsp); stc\n"
        "2: dec %[rounds]; jnz 2b\n"
        "mov -120(%%rsp), %[sum]\n"
        ".irp n,8,9,10,11\n adc %%r\\n, %[sum]\n .endr\n"
        "test %[avx], %[avx]; jz 3f\n"
        ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n vmovdqu %%ymm\\n, 32*\\n(%[after])\n .endr\n"
        "vzeroupper\n 3:"
        : [rounds] "+r"(rounds), [sum] "=&r"(sum)
        : [before] "r"(before), [after] "r"(after), [avx] "r"(has_avx)
        : "r8", "r9", "r10", "r11", "memory", "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",
          "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
    CHECK(errno == EDOM && sum == 100 + 1 + 8 + 9 + 10 + 11 && !memcmp(before, after, sizeof before));
}
