// Signals between processes that share memory. Python has no fence or atomic, and would hold its
// lock while it spins.
//
// Each side changes its word of the bell before it reads the other's, so a poster sees the sleeper,
// or the kernel sees the new count.
#include <limits.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "torchstore.h"

static const long SECOND_NANOS = 1000000000;

long ts_post(void *target, const void *source, size_t bytes, uint64_t *signal, uint64_t value,
             struct bell *bell) {
  if (bytes) memcpy(target, source, bytes);
  fence();
  __atomic_store_n(signal, value, __ATOMIC_RELEASE);
  __atomic_add_fetch(&bell->rings, 1, __ATOMIC_SEQ_CST);
  if (__atomic_load_n(&bell->sleepers, __ATOMIC_SEQ_CST)) {
    syscall(SYS_futex, &bell->rings, FUTEX_WAKE, INT_MAX);
  }
  return 0;
}

static long now_nanos(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * SECOND_NANOS + now.tv_nsec;
}

long ts_await(struct bell *bell, uint64_t seen, long spin_nanos, long sleep_nanos) {
  long ends = now_nanos() + spin_nanos;
  do {
    if (__atomic_load_n(&bell->rings, __ATOMIC_ACQUIRE) != seen) return 0;
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
  } while (now_nanos() < ends);
  if (sleep_nanos) {
    struct timespec longest = {sleep_nanos / SECOND_NANOS, sleep_nanos % SECOND_NANOS};
    __atomic_add_fetch(&bell->sleepers, 1, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, &bell->rings, FUTEX_WAIT, (uint32_t)seen, &longest);
    __atomic_sub_fetch(&bell->sleepers, 1, __ATOMIC_SEQ_CST);
  }
  return 0;
}

long ts_acquire(const uint64_t *signal) { return __atomic_load_n(signal, __ATOMIC_ACQUIRE); }
