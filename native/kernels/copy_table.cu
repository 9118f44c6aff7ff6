// Runs a whole table of strided copies and casts in one launch.
//
// The table is int64 words: one Family after another, then each member's (source, target) pair of
// addresses. The members of a family have one shape. A unit is what one thread moves at once: 1 to
// 16 bytes of a plain copy, or 1 or 4 elements of a cast. Each block moves one tile of one member.

constexpr int MAX_RANK = 6;
constexpr int THREADS = 128;
constexpr int IN_FLIGHT = 4;  // loads that a thread issues before its first store
constexpr int TILE_UNITS = THREADS * IN_FLIGHT;  // small tiles keep the blocks' addresses close

enum Kind { PLAIN, F16, BF16, F32, F64 };

struct Family {
  long long first_tile;
  long long tiles_per_member;
  long long members;  // the index of the word where its pairs begin
  long long units;    // in each member; below 2^31
  long long width;    // of a unit: bytes for PLAIN, else elements
  long long source_kind;
  long long target_kind;
  long long rank;
  long long sizes[MAX_RANK];           // in units, innermost first
  long long source_strides[MAX_RANK];  // in bytes
  long long target_strides[MAX_RANK];
};

struct Batch {
  const char* source[IN_FLIGHT];  // null past the member's end
  char* target[IN_FLIGHT];
};

struct Half { unsigned short bits; };
struct Brain { unsigned short bits; };

template <class T, int N>
struct alignas(sizeof(T) * N > 16 ? 16 : sizeof(T) * N) Unit { T elements[N]; };

// Every cast goes through float and rounds to nearest even, as PyTorch's do.
__device__ float widen(float x) { return x; }
__device__ float widen(double x) { return static_cast<float>(x); }
__device__ float widen(Brain x) { return __uint_as_float(static_cast<unsigned>(x.bits) << 16); }
__device__ float widen(Half x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

__device__ void narrow(float x, float& to) { to = x; }
__device__ void narrow(float x, double& to) { to = x; }
__device__ void narrow(float x, Half& to) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(x)); }
__device__ void narrow(float x, Brain& to) {
  unsigned bits = __float_as_uint(x);
  to.bits = x != x ? 0x7FC0 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

template <class T>
__device__ __forceinline__ void copy(const Batch& batch) {
  T units[IN_FLIGHT];
#pragma unroll
  for (int i = 0; i < IN_FLIGHT; i++)
    if (batch.source[i]) units[i] = *reinterpret_cast<const T*>(batch.source[i]);
#pragma unroll
  for (int i = 0; i < IN_FLIGHT; i++)
    if (batch.source[i]) *reinterpret_cast<T*>(batch.target[i]) = units[i];
}

template <class T, int N>
__device__ __forceinline__ void load(const Batch& batch, float (&values)[IN_FLIGHT][N]) {
  Unit<T, N> units[IN_FLIGHT] = {};
#pragma unroll
  for (int i = 0; i < IN_FLIGHT; i++)
    if (batch.source[i]) units[i] = *reinterpret_cast<const Unit<T, N>*>(batch.source[i]);
#pragma unroll
  for (int i = 0; i < IN_FLIGHT; i++)
#pragma unroll
    for (int e = 0; e < N; e++) values[i][e] = widen(units[i].elements[e]);
}

template <class T, int N>
__device__ __forceinline__ void store(const Batch& batch, const float (&values)[IN_FLIGHT][N]) {
#pragma unroll
  for (int i = 0; i < IN_FLIGHT; i++) {
    Unit<T, N> unit;
#pragma unroll
    for (int e = 0; e < N; e++) narrow(values[i][e], unit.elements[e]);
    if (batch.source[i]) *reinterpret_cast<Unit<T, N>*>(batch.target[i]) = unit;
  }
}

template <int N>
__device__ __forceinline__ void cast(const Batch& batch, int source_kind, int target_kind) {
  float values[IN_FLIGHT][N];
  switch (source_kind) {
    case F16: load<Half, N>(batch, values); break;
    case BF16: load<Brain, N>(batch, values); break;
    case F32: load<float, N>(batch, values); break;
    default: load<double, N>(batch, values);
  }
  switch (target_kind) {
    case F16: store<Half, N>(batch, values); break;
    case BF16: store<Brain, N>(batch, values); break;
    case F32: store<float, N>(batch, values); break;
    default: store<double, N>(batch, values);
  }
}

__device__ __forceinline__ void move(const Batch& batch, const Family& family) {
  int width = family.width;
  if (family.source_kind != PLAIN) {
    if (width == 4) cast<4>(batch, family.source_kind, family.target_kind);
    else cast<1>(batch, family.source_kind, family.target_kind);
  } else if (width == 16) copy<uint4>(batch);
  else if (width == 8) copy<uint2>(batch);
  else if (width == 4) copy<unsigned>(batch);
  else if (width == 2) copy<unsigned short>(batch);
  else copy<unsigned char>(batch);
}

// Most of a model's bytes, with no index to work out.
__device__ __forceinline__ void copy_flat(const uint4* source, uint4* target, unsigned units) {
  const unsigned first = threadIdx.x;
  uint4 loaded[IN_FLIGHT];
#pragma unroll
  for (int i = 0; i < IN_FLIGHT; i++)
    if (first + i * THREADS < units) loaded[i] = __ldg(source + first + i * THREADS);
#pragma unroll
  for (int i = 0; i < IN_FLIGHT; i++)
    if (first + i * THREADS < units) __stcg(target + first + i * THREADS, loaded[i]);
}

extern "C" __global__ void __launch_bounds__(THREADS, 8)
copy_table(const long long* __restrict__ table, int family_count) {
  const Family* families = reinterpret_cast<const Family*>(table);
  int low = 0;
  for (int high = family_count - 1; low < high;) {
    int middle = (low + high + 1) / 2;
    if (families[middle].first_tile <= blockIdx.x) low = middle;
    else high = middle - 1;
  }
  __shared__ Family family;
  if (threadIdx.x < sizeof(Family) / 8)
    reinterpret_cast<long long*>(&family)[threadIdx.x] =
        reinterpret_cast<const long long*>(families + low)[threadIdx.x];
  __syncthreads();

  unsigned tile = blockIdx.x - family.first_tile;
  unsigned tiles = family.tiles_per_member;
  const long long* pair = table + family.members + 2LL * (tile / tiles);
  const long long source = pair[0], target = pair[1];
  const unsigned begin = tile % tiles * TILE_UNITS;
  const unsigned end = min(begin + TILE_UNITS, static_cast<unsigned>(family.units));
  const int outermost = family.rank - 1;

  if (outermost == 0 && family.source_kind == PLAIN && family.width == 16 &&
      family.source_strides[0] == 16 && family.target_strides[0] == 16) {
    copy_flat(reinterpret_cast<const uint4*>(source) + begin,
              reinterpret_cast<uint4*>(target) + begin, end - begin);
    return;
  }
  Batch batch;
#pragma unroll
  for (int i = 0; i < IN_FLIGHT; i++) {
    unsigned unit = begin + threadIdx.x + i * THREADS, rest = unit;
    long long from = source, to = target;
#pragma unroll 1
    for (int d = 0; d < outermost; d++) {
      unsigned size = family.sizes[d], outer = rest / size, index = rest - outer * size;
      from += index * family.source_strides[d];
      to += index * family.target_strides[d];
      rest = outer;
    }
    from += rest * family.source_strides[outermost];
    to += rest * family.target_strides[outermost];
    batch.source[i] = unit < end ? reinterpret_cast<const char*>(from) : nullptr;
    batch.target[i] = reinterpret_cast<char*>(to);
  }
  move(batch, family);
}
