// Strided copies and casts whose stores bypass the cache. The compiler's vectors become SSE2 with
// MOVNTDQ on x86-64, and NEON with STNP on AArch64.
//
// memmove bypasses the cache only for copies of many megabytes. Below that, each line of the
// target is first read, and a model's tensors copy at two thirds of the memory's speed. One call
// for a whole table also keeps Python's lock out of the loop.
#include <string.h>

#include "torchstore.h"

enum {
  LINE_BYTES = 64,
  SHORT_ROW_BYTES = 256,
  LONG_ROW_BYTES = 64 << 10,
  TURN_BYTES = 1024,  // below 512, stores to different quarters stall each other
  CAST_AHEAD_BYTES = 2048,
};

typedef int16_t half_line __attribute__((vector_size(LINE_BYTES / 2)));
typedef uint32_t words __attribute__((vector_size(LINE_BYTES)));
typedef int32_t signed_words __attribute__((vector_size(LINE_BYTES)));
typedef float floats __attribute__((vector_size(LINE_BYTES)));

static inline void copy_line(char *target, const char *source) {
  half_line first, second;
  memcpy(&first, source, sizeof first);
  memcpy(&second, source + sizeof first, sizeof second);
  __builtin_nontemporal_store(first, (half_line *)target);
  __builtin_nontemporal_store(second, (half_line *)target + 1);
}

// A core keeps more reads in flight from four places than from one, so a row's quarters take turns.
static inline size_t copy_quarters(char *target, const char *source, size_t bytes) {
  size_t quarter = bytes / 4 / TURN_BYTES * TURN_BYTES;
  for (size_t done = 0; done < quarter; done += TURN_BYTES) {
    for (size_t turn = done; turn < 4 * quarter; turn += quarter) {
#pragma clang loop unroll(disable)
      for (size_t at = turn; at < turn + TURN_BYTES; at += LINE_BYTES) {
        copy_line(target + at, source + at);
      }
    }
  }
  return 4 * quarter;
}

static inline void copy_row(char *target, const char *source, size_t bytes, ptrdiff_t next_row) {
  size_t done = 0;
  if (bytes >= SHORT_ROW_BYTES) {
    done = -(uintptr_t)target % LINE_BYTES;
    if (done) memcpy(target, source, done);
    if (bytes - done >= LONG_ROW_BYTES) {
      done += copy_quarters(target + done, source + done, bytes - done);
    }
    for (; bytes - done >= LINE_BYTES; done += LINE_BYTES) {
      // The processor does not foresee the jump to the next row.
      __builtin_prefetch(source + done + next_row, 0, 2);
      copy_line(target + done, source + done);
    }
  }
  if (done < bytes) memcpy(target + done, source + done, bytes - done);
}

// Casts up to half a line of the target.
static inline void narrow(half_line *narrowed, const char *source, size_t target_bytes) {
  words bits = {0};
  memcpy(&bits, source, 2 * target_bytes);
  signed_words is_nan = (floats)bits != (floats)bits;
  signed_words rounded = (signed_words)(bits + 0x7FFF + (bits >> 16 & 1));
  *narrowed = __builtin_convertvector((rounded | is_nan) >> 16, half_line);
}

static void narrow_part(char *target, const char *source, size_t bytes) {
  for (size_t done = 0, size; done < bytes; done += size) {
    half_line narrowed;
    size = bytes - done < sizeof narrowed ? bytes - done : sizeof narrowed;
    narrow(&narrowed, source + 2 * done, size);
    memcpy(target + done, &narrowed, size);
  }
}

static inline void narrow_row(char *target, const char *source, size_t bytes) {
  size_t done = -(uintptr_t)target % LINE_BYTES;
  // A target at an odd address never comes to a line's start.
  if (done > bytes || done % 2) done = bytes;
  narrow_part(target, source, done);
  for (; bytes - done >= LINE_BYTES; done += LINE_BYTES) {
    half_line halves[2];
    for (int half = 0; half < 2; half++) {
      const char *from = source + 2 * done + half * LINE_BYTES;
      __builtin_prefetch(from + CAST_AHEAD_BYTES);
      narrow(&halves[half], from, sizeof(half_line));
    }
    __builtin_nontemporal_store(halves[0], (half_line *)(target + done));
    __builtin_nontemporal_store(halves[1], (half_line *)(target + done) + 1);
  }
  narrow_part(target + done, source + 2 * done, bytes - done);
}

static inline long each_row(const struct rows *table, size_t count, int narrows) {
  for (size_t entry = 0; entry < count; entry++) {
    struct rows rows = table[entry];
    for (; rows.count--; rows.source += rows.source_stride, rows.target += rows.target_stride) {
      if (narrows) {
        narrow_row(rows.target, rows.source, rows.row_bytes);
      } else {
        copy_row(rows.target, rows.source, rows.row_bytes, rows.source_stride);
      }
    }
  }
  fence();
  return 0;
}

long ts_copy_rows(const struct rows *table, size_t count) { return each_row(table, count, 0); }

long ts_narrow_rows(const struct rows *table, size_t count) { return each_row(table, count, 1); }
