// Reads scattered memory to tell whether it has changed. What it reads is out of the cache, so it
// asks for each entry long before it gets there.
#include <string.h>

#include "torchstore.h"

enum { LINE_BYTES = 64, RUNS_AHEAD = 8, BYTES_AHEAD = 1024, RANGES_AHEAD = 24 };

static const uint64_t GAMMA = 0x9E3779B97F4A7C15;

// The word is padded with zeros.
static inline uint64_t mixed(const char *address, size_t bytes, uint64_t salt) {
  uint64_t word = 0;
  memcpy(&word, address, bytes);
  word += salt;
  word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
  word = (word ^ word >> 27) * 0x94D049BB133111EB;
  return word ^ word >> 31;
}

static uint64_t checksum(const struct run *run) {
  const char *at = run->address, *end = at + run->bytes;
  uint64_t sum = 0, salt = run->words_before * GAMMA;
  while (end - at >= LINE_BYTES) {
    if (end - at >= BYTES_AHEAD) __builtin_prefetch(at + BYTES_AHEAD);
    for (int word = 0; word < 8; word++, at += 8) sum += mixed(at, 8, salt += GAMMA);
  }
  for (; end - at >= 8; at += 8) sum += mixed(at, 8, salt += GAMMA);
  return at < end ? sum + mixed(at, end - at, salt + GAMMA) : sum;
}

long ts_checksum_runs(const struct run *table, size_t count, uint64_t *sums) {
  for (size_t run = 0; run < count; run++) {
    for (int line = 0; line < 4 && run + RUNS_AHEAD < count; line++) {
      __builtin_prefetch(table[run + RUNS_AHEAD].address + line * LINE_BYTES);
    }
    sums[run] = checksum(&table[run]);
  }
  return 0;
}

long ts_same_bytes(const struct iovec *ranges, size_t count, const uint64_t *copy) {
  for (size_t range = 0; range < count; range++) {
    if (range + RANGES_AHEAD < count) {
      const char *first = ranges[range + RANGES_AHEAD].iov_base;
      const char *last = first + ranges[range + RANGES_AHEAD].iov_len - 1;
      for (; first < last; first += LINE_BYTES) __builtin_prefetch(first);
      __builtin_prefetch(last);
    }
    const uint64_t *words = ranges[range].iov_base;
    uint64_t differing = 0;
    for (size_t word = 0; word < ranges[range].iov_len / 8; word++) differing |= words[word] ^ *copy++;
    // It stops here, since an object that differs may no longer keep the later ones alive.
    if (differing) return 0;
  }
  return 1;
}
