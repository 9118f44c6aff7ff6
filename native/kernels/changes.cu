// Finds where a GPU's tensors differ from their next values, and later writes only there.
//
// A block takes one tile, of at most 32,768 pairs of bytes. A change is a pair's place in its tile,
// in the upper half of a word, and its new value.

using Word = unsigned long long;

constexpr int THREADS = 256;

// Counted in vectors of 16 bytes.
struct Tile {
  uint4* target;  // the member's first row
  Word row_vectors;
  long long row_stride;
  Word first;  // in the member
  Word count;
  const uint4* next;  // the tile's new values, with no gaps
  Word number;
};

struct Found {
  Word first_change;
  Word changes;
  Word checksum;
};

struct Patch {
  Word used;
  Word mismatches;
  Word capacity;
  unsigned* changes;
  Found* found;
};

__device__ __forceinline__ uint4* vector_at(const Tile& tile, unsigned index) {
  const unsigned place = tile.first + index, width = tile.row_vectors, row = place / width;
  return tile.target + row * tile.row_stride + (place - row * width);
}

__device__ __forceinline__ Word mix(unsigned low, unsigned high, Word index) {
  Word x = (low | static_cast<Word>(high) << 32) + (index + 1) * 0x9E3779B97F4A7C15ULL;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ x >> 27) * 0x94D049BB133111EBULL;
  return x ^ x >> 31;
}

__device__ __forceinline__ Word mix(uint4 vector, unsigned index) {
  return mix(vector.x, vector.y, 2 * index) + mix(vector.z, vector.w, 2 * index + 1);
}

// The first thread gets it.
__device__ __forceinline__ Word block_sum(Word sum) {
  __shared__ Word by_warp[THREADS / 32];
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0U, sum, step);
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  for (int warp = 1; threadIdx.x == 0 && warp < THREADS / 32; warp++) sum += by_warp[warp];
  return sum;
}

template <class Each>
__device__ __forceinline__ void each_change(uint4 now, uint4 next, Each each) {
  const unsigned nows[] = {now.x, now.y, now.z, now.w}, nexts[] = {next.x, next.y, next.z, next.w};
#pragma unroll
  for (int pair = 0; pair < 8; pair++) {
    const unsigned value = nexts[pair / 2] >> pair % 2 * 16 & 0xFFFF;
    if (value != (nows[pair / 2] >> pair % 2 * 16 & 0xFFFF)) each(pair, value);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) find(const Tile* tiles, Patch* patch) {
  const Tile tile = tiles[blockIdx.x];
  __shared__ unsigned total;
  __shared__ Word first;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  unsigned count = 0;
  Word sum = 0;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < tile.count; i += THREADS) {
    const uint4 next = tile.next[i];
    sum += mix(next, i);
    each_change(*vector_at(tile, i), next, [&](int, unsigned) { count++; });
  }
  const unsigned before = atomicAdd(&total, count);
  sum = block_sum(sum);
  if (threadIdx.x == 0) {
    first = atomicAdd(&patch->used, static_cast<Word>(total));
    patch->found[tile.number] = {first, total, sum};
  }
  __syncthreads();
  if (!count || first + total > patch->capacity) return;
  // The tensors may have changed since they were counted. The checksum then fails.
  unsigned *out = patch->changes + first + before, *end = out + count;
  for (unsigned i = threadIdx.x; i < tile.count; i += THREADS) {
    each_change(*vector_at(tile, i), tile.next[i], [&](int pair, unsigned value) {
      if (out < end) *out++ = (8 * i + pair) << 16 | value;
    });
  }
  while (out < end) *out++ = tile.next->x & 0xFFFF;
}

extern "C" __global__ void __launch_bounds__(THREADS) apply(const Tile* tiles, Patch* patch) {
  const Tile tile = tiles[blockIdx.x];
  const Found found = patch->found[tile.number];
  const unsigned* changes = patch->changes + found.first_change;
  for (unsigned i = threadIdx.x; i < found.changes; i += THREADS) {
    const unsigned change = changes[i], pair = change >> 16;
    reinterpret_cast<unsigned short*>(vector_at(tile, pair / 8))[pair % 8] = change;
  }
  __syncthreads();
  Word sum = 0;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < tile.count; i += THREADS) {
    sum += mix(__ldcg(vector_at(tile, i)), i);
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0 && sum != found.checksum) atomicAdd(&patch->mismatches, 1ULL);
}
