// What changed between two runs of bytes, as docs/formats.md defines it. Bytes count in pairs, so
// that a bfloat16 which has moved by one step takes about two bytes with its place.
#include <string.h>

#include "torchstore.h"

enum { UP, DOWN, BYTE, PAIR };
// A block is still in the cache when its checksum is taken.
enum { GROUP_PAIRS = 64, BLOCK_PAIRS = 8 << 10, MOST_CHANGE_BYTES = 12, AHEAD_BYTES = 1024 };

typedef uint16_t pairs __attribute__((ext_vector_type(GROUP_PAIRS)));
typedef _Bool flags __attribute__((ext_vector_type(GROUP_PAIRS)));

static inline size_t least(size_t a, size_t b) { return a < b ? a : b; }

static inline uint16_t pair_at(const char *bytes, size_t index) {
  uint16_t pair;
  memcpy(&pair, bytes + 2 * index, 2);
  return pair;
}

// A bit for each pair that differs.
static inline uint64_t differing(const char *now, const char *base, size_t count) {
  uint64_t mask = 0;
  if (count < GROUP_PAIRS) {
    while (count--) mask = mask << 1 | (pair_at(now, count) != pair_at(base, count));
    return mask;
  }
  pairs ours, theirs;
  memcpy(&ours, now, sizeof ours);
  memcpy(&theirs, base, sizeof theirs);
  flags differs = __builtin_convertvector(ours != theirs, flags);
  memcpy(&mask, &differs, sizeof mask);
  return mask;
}

static uint64_t block_checksum(const char *bytes, size_t all_bytes, size_t first_pair) {
  uint64_t sum;
  size_t size = least(all_bytes - 2 * first_pair, 2 * BLOCK_PAIRS);
  ts_checksum_runs(&(struct run){bytes + 2 * first_pair, size, first_pair / 4, 0}, 1, &sum);
  return sum;
}

static inline uint8_t *put_change(uint8_t *out, uint64_t gap, int16_t step) {
  int kind = step == 1 ? UP : step == -1 ? DOWN : step == (int8_t)step ? BYTE : PAIR;
  uint64_t number = gap << 2 | kind;
  for (; number >> 14; number >>= 7) *out++ = number | 0x80;
  // Whether it takes one more byte or two cannot be foreseen, so there is no branch.
  int is_long = number > 0x7F;
  out[0] = (number & 0x7F) | is_long << 7;
  out[1] = number >> 7;
  out += 1 + is_long;
  memcpy(out, &step, 2);
  return out + (kind >= BYTE) + (kind == PAIR);
}

long ts_delta_encode(const char *now, const char *base, size_t bytes, uint8_t *delta,
                     size_t capacity, uint64_t *checksum) {
  uint8_t *out = delta;
  size_t count = bytes / 2, next = 0;
  if (!capacity) return -ENOSPC;
  if (bytes % 2) *out++ = now[bytes - 1];
  *checksum = 0;
  for (size_t block = 0; 2 * block < bytes; block += BLOCK_PAIRS) {
    for (size_t first = block; first < least(block + BLOCK_PAIRS, count); first += GROUP_PAIRS) {
      const char *ours = now + 2 * first, *theirs = base + 2 * first;
      for (int line = AHEAD_BYTES; line < AHEAD_BYTES + 2 * GROUP_PAIRS; line += 64) {
        __builtin_prefetch(ours + line);
        __builtin_prefetch(theirs + line);
      }
      for (uint64_t mask = differing(ours, theirs, count - first); mask; mask &= mask - 1) {
        size_t index = first + __builtin_ctzll(mask);
        if ((size_t)(out - delta) + MOST_CHANGE_BYTES > capacity) return -ENOSPC;
        out = put_change(out, index - next, pair_at(now, index) - pair_at(base, index));
        next = index + 1;
      }
    }
    *checksum += block_checksum(now, bytes, block);
  }
  return out - delta;
}

long ts_delta_apply(char *target, size_t bytes, const uint8_t *delta, size_t delta_bytes,
                    uint64_t checksum) {
  const uint8_t *end = delta + delta_bytes;
  size_t count = bytes / 2, next = 0, summed = 0;
  if (bytes % 2 && delta == end) return 0;
  if (bytes % 2) target[bytes - 1] = *delta++;
  while (delta < end) {
    uint8_t tail[MOST_CHANGE_BYTES + 1] = {0};
    const uint8_t *in = end - delta > MOST_CHANGE_BYTES ? delta : memcpy(tail, delta, end - delta);
    uint64_t is_long = in[0] >> 7, number = (in[0] & 0x7F) | (-is_long & (in[1] & 0x7F)) << 7;
    size_t used = 1 + is_long;
    for (; in[used - 1] >> 7 && used < 9; used++) number |= (uint64_t)(in[used] & 0x7F) << 7 * used;
    int kind = number & 3;
    int16_t steps[] = {1, -1, (int8_t)in[used], pair_at((const char *)in + used, 0)};
    used += (kind >= BYTE) + (kind == PAIR);
    if (used > (size_t)(end - delta) || number >> 2 >= count - next) return 0;
    delta += used;
    next += number >> 2;
    for (; summed + BLOCK_PAIRS <= next; summed += BLOCK_PAIRS) {
      checksum -= block_checksum(target, bytes, summed);
    }
    __builtin_prefetch(target + 2 * next + AHEAD_BYTES, 1);
    memcpy(target + 2 * next, &(uint16_t){pair_at(target, next) + steps[kind]}, 2);
    next++;
  }
  for (; 2 * summed < bytes; summed += BLOCK_PAIRS) {
    checksum -= block_checksum(target, bytes, summed);
  }
  return !checksum;
}
