// What the Python tests load with ctypes.
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

void *keep_natively(size_t size) { return malloc(size); }

static void linger(int number) { usleep(3000); }

// Allocates for ever without the GIL, and is held up at random instructions for most of that time.
void churn_slowly(void) {
  signal(SIGUSR2, linger);
  struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR2};
  event._sigev_un._tid = gettid();
  timer_t timer;
  timer_create(CLOCK_MONOTONIC, &event, &timer);
  timer_settime(timer, 0, &(struct itimerspec){{0, 3200000}, {0, 100000}}, NULL);
  for (;;) free(malloc(40));
}

long interruptions;

// mmap, unlike malloc, may be called from a handler, and it takes a stack just the same.
static void map_in_handler(int number) {
  munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
  interruptions++;
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 30}}, NULL);
}

void interrupt_often(void) {
  signal(SIGALRM, map_in_handler);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 30}}, NULL);
}

long stop_interrupting(void) {
  signal(SIGALRM, SIG_IGN);
  return interruptions;
}
