// Quantizes matrices to e4m3, with a scale for each 128 x 128 block. Needs compute_89.
//
// A CUDA block reads one such block into registers, and writes it into a piece. It rounds as
// `quantized` in _copy/fp8.py does on the CPU.

using Word = unsigned long long;

constexpr int SIDE = 128, THREADS = 256;
constexpr int RUN = 8;                           // the columns that a thread takes of a row
constexpr int ROWS = SIDE * SIDE / RUN / THREADS;  // and how many rows

enum Kind { F16 = 1, BF16, F32 };

// One shard, whose first block may begin above it and to its left.
struct Matrix {
  long long first_block;  // among those of this launch
  long long blocks_before;  // its own that this launch leaves out
  const char* source;
  long long kind, row_stride, column_stride;  // in bytes
  long long rows, columns, rows_above, columns_left;
  long long offset;  // in the piece
  const float* floors;  // for each block, the largest magnitude in other shards
  float* scales;
};

// Where a range of the piece lies. What is in none is not written.
struct Span {
  long long start, end;
  char* address;
};

struct Launch {
  long long matrices, spans;
  Span span[1];
};

__device__ __forceinline__ float widened(unsigned bits, int kind) {
  float wide = __uint_as_float(bits << 16);
  if (kind == F16) asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(static_cast<unsigned short>(bits)));
  return wide;
}

__device__ __forceinline__ unsigned narrowed(float low, float high) {
  unsigned short two;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(two) : "f"(high), "f"(low));
  return two;
}

__device__ char* address_of(const Launch* launch, long long offset, long long bytes) {
  int low = 0;
  for (int high = launch->spans - 1; low < high;) {
    int middle = (low + high + 1) / 2;
    if (launch->span[middle].start <= offset) low = middle;
    else high = middle - 1;
  }
  const Span span = launch->span[low];
  return offset >= span.start && offset + bytes <= span.end ? span.address + (offset - span.start) : nullptr;
}

// Magnitudes are compared as integers, among which NaN is the largest.
__device__ __forceinline__ float inverse_scale(unsigned most, const Matrix& matrix, unsigned block) {
  __shared__ unsigned by_warp[THREADS / 32];
  most = __reduce_max_sync(~0U, most);
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = most;
  __syncthreads();
  most = max(__float_as_uint(matrix.floors[block]) & 0x7FFFFFFF, __float_as_uint(1e-4f));
  for (int warp = 0; warp < THREADS / 32; warp++) most = max(most, by_warp[warp]);
  const float scale = __fdiv_rn(__uint_as_float(most), 448.0f);
  if (threadIdx.x == 0) matrix.scales[block] = scale;
  return __fdiv_rn(1.0f, scale);
}

template <int KIND>
__device__ __forceinline__ float value_of(const unsigned* words, int e) {
  return KIND == F32 ? __uint_as_float(words[e]) : widened(words[e / 2] >> e % 2 * 16 & 0xFFFF, KIND);
}

// A block that lies whole in the shard and in one span, with aligned rows.
template <int KIND>
__device__ __forceinline__ void whole(const Matrix& matrix, unsigned block, const char* source, char* target) {
  constexpr int VECTORS = KIND == F32 ? 2 : 1;
  const int row = threadIdx.x / (SIDE / RUN), run = threadIdx.x % (SIDE / RUN);
  alignas(16) unsigned words[ROWS][4 * VECTORS];
#pragma unroll
  for (int r = 0; r < ROWS; r++) {
    const uint4* from = reinterpret_cast<const uint4*>(source + (row + r * SIDE / ROWS) * matrix.row_stride);
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
      const uint4 loaded = __ldg(from + run * VECTORS + v);
      words[r][4 * v] = loaded.x, words[r][4 * v + 1] = loaded.y;
      words[r][4 * v + 2] = loaded.z, words[r][4 * v + 3] = loaded.w;
    }
  }
  unsigned most = 0;
#pragma unroll
  for (int r = 0; r < ROWS; r++)
#pragma unroll
    for (int w = 0; w < 4 * VECTORS; w++)
      most = KIND == F32 ? max(most, words[r][w] & 0x7FFFFFFF) : __vmaxu2(most, words[r][w] & 0x7FFF7FFF);
  if (KIND != F32) most = __float_as_uint(widened(max(most >> 16, most & 0xFFFF), KIND)) & 0x7FFFFFFF;
  const float inverse = inverse_scale(most, matrix, block);
#pragma unroll
  for (int r = 0; r < ROWS; r++) {
    unsigned two[RUN / 2];
#pragma unroll
    for (int e = 0; e < RUN; e += 2) {
      two[e / 2] = narrowed(__fmul_rn(value_of<KIND>(words[r], e), inverse),
                            __fmul_rn(value_of<KIND>(words[r], e + 1), inverse));
    }
    uint2* to = reinterpret_cast<uint2*>(target + (row + r * SIDE / ROWS) * matrix.columns);
    to[run] = make_uint2(two[0] | two[1] << 16, two[2] | two[3] << 16);
  }
}

// Any other, an element at a time and read twice.
__device__ __noinline__ void partial(const Matrix& matrix, unsigned block, long long top, long long left,
                                     const Launch* launch) {
  unsigned most = 0;
  float inverse = 0;
  for (int pass = 0; pass < 2; pass++) {
    for (int at = threadIdx.x; at < SIDE * SIDE; at += THREADS) {
      const long long row = top + at / SIDE, column = left + at % SIDE;
      if (row < 0 || row >= matrix.rows || column < 0 || column >= matrix.columns) continue;
      const char* from = matrix.source + row * matrix.row_stride + column * matrix.column_stride;
      const float value = matrix.kind == F32 ? *reinterpret_cast<const float*>(from)
                                             : widened(*reinterpret_cast<const unsigned short*>(from), matrix.kind);
      if (!pass) most = max(most, __float_as_uint(value) & 0x7FFFFFFF);
      else if (char* to = address_of(launch, matrix.offset + row * matrix.columns + column, 1))
        *to = narrowed(__fmul_rn(value, inverse), 0);
    }
    if (!pass) inverse = inverse_scale(most, matrix, block);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 3)
block_fp8(const Matrix* __restrict__ matrices, const Launch* __restrict__ launch) {
  int low = 0;
  for (int high = launch->matrices - 1; low < high;) {
    int middle = (low + high + 1) / 2;
    if (matrices[middle].first_block <= blockIdx.x) low = middle;
    else high = middle - 1;
  }
  const Matrix& matrix = matrices[low];
  const unsigned block = blockIdx.x - matrix.first_block + matrix.blocks_before;
  const unsigned across = (matrix.columns_left + matrix.columns + SIDE - 1) / SIDE;
  const long long top = 1LL * (block / across) * SIDE - matrix.rows_above;
  const long long left = 1LL * (block % across) * SIDE - matrix.columns_left;
  const int size = matrix.kind == F32 ? 4 : 2;
  const char* source = matrix.source + top * matrix.row_stride + left * size;
  char* target = address_of(launch, matrix.offset + top * matrix.columns + left, (SIDE - 1) * matrix.columns + SIDE);
  const bool is_inside = top >= 0 && left >= 0 && top + SIDE <= matrix.rows && left + SIDE <= matrix.columns;
  const bool is_aligned = matrix.column_stride == size && (reinterpret_cast<Word>(source) | matrix.row_stride) % 16 == 0 &&
                          (reinterpret_cast<Word>(target) | matrix.columns) % RUN == 0;
  if (!(is_inside && target && is_aligned)) partial(matrix, block, top, left, launch);
  else if (matrix.kind == BF16) whole<BF16>(matrix, block, source, target);
  else if (matrix.kind == F32) whole<F32>(matrix, block, source, target);
  else whole<F16>(matrix, block, source, target);
}
