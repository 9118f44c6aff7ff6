// The library against plain loops and the kernel. It is linked statically, so that an emulator can
// run it with no other file. The clients' tests cover ucx.c.
#include <net/if.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "torchstore.h"

#define EXPECT(condition) \
  ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

enum { ROOM = 1 << 20, UNTOUCHED = 0x55, ROUNDS = 2000 };

static _Alignas(64) char source[2 * ROOM], target[ROOM], expected[ROOM];

static void clear(size_t bytes) {
  memset(target, UNTOUCHED, bytes);
  memset(expected, UNTOUCHED, bytes);
}

static void rows_of_any_size_and_alignment_are_copied_and_nothing_beside_them(void) {
  size_t sizes[] = {1, 63, 255, 256, 257, 1000, 65535, 65536 + 63, 65536 + 4096 + 200, 300000};
  for (size_t each = 0; each < sizeof sizes / sizeof *sizes; each++) {
    for (size_t skew = 0, bytes = sizes[each], stride = bytes + 37; skew < 64; skew += 7) {
      clear(3 * stride + 128);
      for (int row = 0; row < 3; row++) {
        memcpy(expected + skew + row * stride, source + 5 + row * (bytes + 11), bytes);
      }
      ts_copy_rows(&(struct rows){source + 5, target + skew, bytes, 3, bytes + 11, stride}, 1);
      EXPECT(!memcmp(target, expected, 3 * stride + 128));
    }
  }
}

static uint16_t bfloat16(uint32_t bits) {
  uint32_t kept = bits >> 16, dropped = bits & 0xFFFF;
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return 0xFFFF;
  return kept + (dropped > 0x8000 || (dropped == 0x8000 && kept % 2));
}

static void every_value_is_narrowed_on_each_side_of_a_tie(void) {
  static uint32_t wide[6 << 16];
  uint32_t dropped[] = {0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF};
  for (uint32_t at = 0; at < 6 << 16; at++) wide[at] = at / 6 << 16 | dropped[at % 6];
  size_t counts[] = {1, 15, 16, 17, 33, 97, 6 << 16};
  for (size_t each = 0; each < sizeof counts / sizeof *counts; each++) {
    for (size_t skew = 0, count = counts[each]; skew < 64; skew += 9) {
      const uint32_t *from = count < 100 ? wide + 100001 : wide;
      clear(2 * count + 128);
      for (size_t at = 0; at < count; at++) {
        memcpy(expected + skew + 2 * at, &(uint16_t){bfloat16(from[at])}, 2);
      }
      ts_narrow_rows(&(struct rows){(char *)from, target + skew, 2 * count, 1, 0, 0}, 1);
      EXPECT(!memcmp(target, expected, 2 * count + 128));
    }
  }
}

static void a_checksum_is_splitmix64_and_adds_up_over_runs(void) {
  uint64_t sums[4], zero = 0;
  struct run runs[] = {{(char *)&zero, 8, 0, 0},
                       {source + 1, 5003, 0, 0},
                       {source + 1, 1096, 0, 0},
                       {source + 1097, 3907, 137, 0}};
  ts_checksum_runs(runs, 4, sums);
  EXPECT(sums[0] == 0xE220A8397B1DCDAF);  // its first number from the seed 0
  EXPECT(sums[1] == sums[2] + sums[3]);
  source[5003] ^= 1;
  ts_checksum_runs(runs + 1, 1, sums);
  EXPECT(sums[0] != sums[1]);
}

static void one_changed_bit_shows_in_scattered_ranges(void) {
  struct iovec ranges[40];
  uint64_t copy[40 * 5];
  for (int each = 0; each < 40; each++) {
    ranges[each] = (struct iovec){source + 1000 * each, 40};
    memcpy(copy + 5 * each, ranges[each].iov_base, 40);
  }
  EXPECT(ts_same_bytes(ranges, 40, copy));
  source[39039] ^= 1;
  EXPECT(!ts_same_bytes(ranges, 40, copy));
}

static struct side {
  struct bell bell;
  uint64_t signal, payload;
} sides[2];

// It sleeps for longer than the test may take, so a lost wake-up fails it.
static void *play(void *which) {
  struct side *own = which, *other = &sides[own == sides];
  for (uint64_t round = 1; round <= ROUNDS; round++) {
    if (own == sides) ts_post(&other->payload, &round, 8, &other->signal, round, &other->bell);
    for (;;) {
      uint32_t seen = __atomic_load_n(&own->bell.rings, __ATOMIC_ACQUIRE);
      if ((uint64_t)ts_acquire(&own->signal) >= round) break;
      ts_await(&own->bell, seen, round % 2 * 1000, 3600L * 1000000000);
    }
    EXPECT(own->payload == round);
    if (own != sides) ts_post(&other->payload, &round, 8, &other->signal, round, &other->bell);
  }
  return NULL;
}

static void a_signal_wakes_its_sleeper_after_its_bytes(void) {
  pthread_t partner;
  EXPECT(!pthread_create(&partner, NULL, play, &sides[1]));
  play(&sides[0]);
  pthread_join(partner, NULL);
}

static void a_sealed_file_crosses_a_socket_and_maps_only_to_read(void) {
  EXPECT(ts_connect("socket", 1) == -ENOENT);
  long listener = ts_listen("socket"), client = ts_connect("socket", 1), passed;
  long server = ts_accept(listener), file = ts_memory_file("test", ROOM);
  char *written = (char *)ts_reserve(ROOM), *seen = (char *)ts_reserve(ROOM), packet[8];
  EXPECT(ts_map(written, ROOM, file, 0, 1, 1) == (long)written);
  EXPECT(ftruncate(file, 1) == -1);
  written[ROOM - 1] = 7;

  EXPECT(ts_send_packet(server, "abc", 3, ts_open_read_only(file)) == 3);
  EXPECT(ts_receive_packet(client, packet, sizeof packet, &passed) == 3);
  EXPECT(ts_map(seen, ROOM, passed, 0, 1, 1) == -EACCES);
  EXPECT(ts_map(seen, ROOM, passed, 0, 1, 0) == (long)seen && seen[ROOM - 1] == 7);

  ts_send_packet(server, "de", 2, NO_DESCRIPTOR);
  EXPECT(ts_receive_packet(client, packet, sizeof packet, &passed) == 2 && passed == NO_DESCRIPTOR);
  ts_shut_down(server);
  EXPECT(ts_receive_packet(client, packet, sizeof packet, NULL) == 0);
}

static void ranges_cross_a_stream_in_order(void) {
  int pair[2];
  char got[6] = {0};
  EXPECT(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
  EXPECT(ts_move_ranges(pair[0], (struct iovec[]){{"ab", 2}, {"cde", 3}}, 2, 1) == 5);
  EXPECT(ts_move_ranges(pair[1], (struct iovec[]){{got + 4, 1}, {got, 4}}, 2, 0) == 5);
  EXPECT(!strcmp(got, "bcdea"));
}

static void an_address_leads_to_its_interface(void) {
  EXPECT(ts_interface_with("127.0.0.1") == if_nametoindex("lo"));
  EXPECT(ts_interface_with("2001:db8::1") == -EADDRNOTAVAIL);
}

static void a_delta_gives_the_new_bytes_from_its_base_and_from_nothing_else(void) {
  static uint8_t delta[2 * ROOM];
  size_t sizes[] = {1, 2, 127, 128, 16384, 16385, 16387, 300001, ROOM};
  size_t gaps[] = {1, 7, 100, 9000, 100000, 2 * ROOM};
  for (size_t size = 0; size < sizeof sizes / sizeof *sizes; size++) {
    for (size_t gap = 0, bytes = sizes[size]; gap < sizeof gaps / sizeof *gaps; gap++) {
      const char *base = source + gap;
      uint64_t sum, whole;
      memcpy(expected, base, bytes);
      for (size_t at = rand() % gaps[gap]; at < bytes; at += 1 + rand() % gaps[gap]) {
        expected[at] += rand() % 2 ? rand() % 3 - 1 : rand();
      }
      long used = ts_delta_encode(expected, base, bytes, delta, sizeof delta, &sum);
      ts_checksum_runs(&(struct run){expected, bytes, 0, 0}, 1, &whole);
      EXPECT(used >= 0 && sum == whole);
      EXPECT(gaps[gap] < 100 || (size_t)used <= 4 + bytes / 8);
      EXPECT(used < 2 || ts_delta_encode(expected, base, bytes, delta + ROOM, 1, &whole) < 0);
      ts_delta_encode(expected, base, bytes, delta, sizeof delta, &sum);
      memcpy(target, base, bytes);
      EXPECT(ts_delta_apply(target, bytes, delta, used, sum) && !memcmp(target, expected, bytes));
      if (bytes < 2) continue;
      memcpy(target, base, bytes);
      target[rand() % (bytes - 1)] ^= 0x10;
      EXPECT(!ts_delta_apply(target, bytes, delta, used, sum));
    }
  }
}

static void a_delta_of_noise_writes_nothing_beyond_its_target(void) {
  for (size_t round = 0; round < ROUNDS; round++) {
    clear(8192);
    EXPECT(!ts_delta_apply(target + 64, 4001, (uint8_t *)source + round, round % 300, 1));
    EXPECT(!memcmp(target, expected, 64) && !memcmp(target + 4065, expected, 4000));
  }
}

int main(void) {
  for (size_t at = 0; at < sizeof source; at++) source[at] = rand();
  rows_of_any_size_and_alignment_are_copied_and_nothing_beside_them();
  every_value_is_narrowed_on_each_side_of_a_tie();
  a_checksum_is_splitmix64_and_adds_up_over_runs();
  one_changed_bit_shows_in_scattered_ranges();
  a_delta_gives_the_new_bytes_from_its_base_and_from_nothing_else();
  a_delta_of_noise_writes_nothing_beyond_its_target();
  a_signal_wakes_its_sleeper_after_its_bytes();
  a_sealed_file_crosses_a_socket_and_maps_only_to_read();
  ranges_cross_a_stream_in_order();
  an_address_leads_to_its_interface();
  puts("passed");
}
