// Takes the checksum that docs/formats.md defines. Each block gives one run's share of its box's.

using Word = unsigned long long;

struct Entry {
  const unsigned char* address;
  Word bytes;
  Word words_before;  // in its box
  Word unused;
};

__device__ __forceinline__ Word mix(Word word, Word index) {
  Word x = word + (index + 1) * 0x9E3779B97F4A7C15ULL;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ x >> 27) * 0x94D049BB133111EBULL;
  return x ^ x >> 31;
}

// The block's size is a multiple of 32.
extern "C" __global__ void checksum_table(const Entry* __restrict__ table, Word* sums) {
  const Entry entry = table[blockIdx.x];
  const Word alignment = reinterpret_cast<Word>(entry.address);
  const unsigned pairs = alignment % 16 ? 0 : entry.bytes / 16;
  const unsigned whole = alignment % 8 ? 0 : entry.bytes / 8;
  Word sum = 0;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < pairs; i += blockDim.x) {
    const ulonglong2 two = __ldcg(reinterpret_cast<const ulonglong2*>(entry.address) + i);
    sum += mix(two.x, entry.words_before + 2 * i) + mix(two.y, entry.words_before + 2 * i + 1);
  }
  for (unsigned i = 2 * pairs + threadIdx.x; 8ULL * i < entry.bytes; i += blockDim.x) {
    Word word = 0;
    if (i < whole) word = __ldcg(reinterpret_cast<const Word*>(entry.address) + i);
    else
      for (Word at = 8ULL * i; at < min(8ULL * i + 8, entry.bytes); at++)
        word |= static_cast<Word>(entry.address[at]) << at % 8 * 8;
    sum += mix(word, entry.words_before + i);
  }
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0U, sum, step);
  __shared__ Word by_warp[32];
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (unsigned warp = 1; warp < blockDim.x / 32; warp++) sum += by_warp[warp];
    sums[blockIdx.x] = sum;
  }
}
