// float32 products on fp16 tensor cores. Each row of a tile is scaled by the power of two that puts
// its largest entry at the top of fp16's range, and each entry is split into two halves of 11 bits:
//   A B^T = A_low B_high^T + A_high B_low^T + A_high B_high^T
// Tensor cores truncate as they add. So they sum only one split tile at a time, small terms first,
// and the split tiles are unscaled and added up in ordinary float32.
//
// An entry under 2^-17 of its row's largest loses bits, which in a factorization or a Gram matrix
// is tiny beside the diagonal. Other products take wide split tiles, whose low halves are 2^11
// times their value. That moves the limit to 2^-28, and costs a multiplication between the small
// terms and the large.
//
// Past the limit, the loss matters only if the other operand is large just where this one is small,
// as when variables have very different units. Each wide split tile says whether its rows rule that
// out, and a pair that does not is multiplied from the floats instead.
#pragma once

#include <cuda_fp16.h>

#include "gpu/cuda/tensor_core/tile.cuh"

namespace mlx_cholesky::cuda::tensor_core {

// A chunk is 8 entries of a row. Split tiles have the same bytes in global and in shared memory.
inline constexpr int kChunks = kTile / 8;
inline constexpr int kGroupChunks = 2 * 8 * kChunks;
enum Half { kHigh, kLow };
enum class Format { kFp16, kWideFp16, kTf32 };

// What the low halves are multiplied by.
template <Format Of>
inline constexpr float kLowScale = Of == Format::kWideFp16 ? 0x1p11f : 1.0f;

// Groups of 8 rows in wgmma's 128-byte swizzle, which spreads a column of chunks over the banks.
// The groups of one half are evenly spaced, also from one split tile to the next.
struct Halves {
  uint4 chunks[kTile / 8][2][8][kChunks];

  __device__ uint4& at(Half half, unsigned row, unsigned chunk) {
    return chunks[row / 8][half][row % 8][chunk ^ row % 8];
  }
};

// What holds for all of a warp's rows, other than those that are zero.
enum Trait : uint8_t {
  kNarrow = 1,  // every entry keeps all its bits, so the other row's largest entry counts
  kEven = 2,    // most entries are near the largest, so two such rows have a large term
};

struct alignas(16) Scales {
  float units[kTile];  // what undoes each row's scale
  uint8_t traits[kConsumerWarps];
};

struct alignas(128) SplitTile {
  Halves halves;
  Scales scales;
};

static_assert(sizeof(Halves) == kHalvesBytes && sizeof(Scales) == kScalesBytes &&
              sizeof(SplitTile) == kSplitTileBytes);

__device__ inline SplitTile* split_at(char* scratch, const SplitTiles& splits, long matrix, int row,
                                      int col) {
  return reinterpret_cast<SplitTile*>(scratch + splits.first) + matrix * splits.per_matrix +
         static_cast<long>(row) * splits.depth + col;
}

template <typename T, typename Combine>
__device__ T across_quad(T value, Combine combine) {
  value = combine(value, __shfl_xor_sync(kAllLanes, value, 1));
  return combine(value, __shfl_xor_sync(kAllLanes, value, 2));
}

template <Format Of>
__device__ void split_chunk(Halves& halves, int row, int chunk, const float* scaled) {
  uint32_t high[4], low[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float x = scaled[2 * i], y = scaled[2 * i + 1];
    const __half2 rounded = __floats2half2_rn(x, y);
    const __half2 rest = __floats2half2_rn((x - __low2float(rounded)) * kLowScale<Of>,
                                           (y - __high2float(rounded)) * kLowScale<Of>);
    memcpy(&high[i], &rounded, sizeof(uint32_t));
    memcpy(&low[i], &rest, sizeof(uint32_t));
  }
  halves.at(kHigh, row, chunk) = make_uint4(high[0], high[1], high[2], high[3]);
  halves.at(kLow, row, chunk) = make_uint4(low[0], low[1], low[2], low[3]);
}

// Each warp splits its own rows of a tile, whose columns from `cols` on are zero. Gives the sums of
// squares of the quad's two rows, and then, for a factorization, their product.
template <Format Of>
__device__ void split_floats(SplitTile& split, const Tile& tile, int cols, float (&sums)[3]) {
  constexpr int kTopExponent = 14, kBias = 127, kMantissaBits = 23;
  // Both are sizes after scaling. An entry keeps all its bits from kLeastWhole up. Two entries of
  // kLeastLarge make as large a term as one of kLeastWhole does with the largest of a row.
  constexpr float kLeastWhole = 0x1p-13f, kLeastLarge = 0x1p1f;
  constexpr bool kHasTraits = Of == Format::kWideFp16;
  const auto add = [](auto x, auto y) { return x + y; };
  const int chunk = threadIdx.x % kQuad;
  unsigned traits = kNarrow | kEven;
  float first_row[16], product = 0;
#pragma unroll
  for (int run = 0; run < 2; ++run) {
    const int row = run_row(run);
    float values[16], largest = 0, sum = 0;
    chol::read_row<8>(values, &tile.at[row][8 * chunk]);
    chol::read_row<8>(values + 8, &tile.at[row][8 * (chunk + kQuad)]);
#pragma unroll
    for (int i = 15; i >= 0; --i) {
      largest = fmaxf(largest, fabsf(values[i]));
      sum = fmaf(values[i], values[i], sum);
      if (run == 0) first_row[i] = values[i];
      if (run == 1) product = fmaf(first_row[i], values[i], product);
    }
    largest = across_quad(largest, [](float x, float y) { return fmaxf(x, y); });
    sums[run] = across_quad(sum, add);
    if (run == 1 && Of == Format::kFp16) sums[2] = across_quad(product, add);

    const int unit = max((__float_as_int(largest) >> kMantissaBits) - kTopExponent, 1);
    const float scale = __int_as_float((2 * kBias - unit) << kMantissaBits);
    if (chunk == 0) split.scales.units[row] = __int_as_float(unit << kMantissaBits);
#pragma unroll
    for (float& value : values) value *= scale;
    split_chunk<Of>(split.halves, row, chunk, values);
    split_chunk<Of>(split.halves, row, chunk + kQuad, values + 8);

    if constexpr (kHasTraits) {
      float whole = 0, large = 0;
#pragma unroll
      for (float value : values) {
        whole += fabsf(value) >= kLeastWhole ? 1.0f : 0.0f;
        large += fabsf(value) >= kLeastLarge ? 1.0f : 0.0f;
      }
      whole = across_quad(whole, add);
      large = across_quad(large, add);
      if (largest > 0) traits &= (whole >= cols ? kNarrow : 0) | (2 * large > cols ? kEven : 0);
    }
  }
  traits = kHasTraits ? __reduce_and_sync(kAllLanes, traits) : 0;
  if (lane_index() == 0) split.scales.traits[threadIdx.x / kLanes] = static_cast<uint8_t>(traits);
}

template <int Count>
__device__ uint32_t traits_of_all(const Scales* splits) {
  uint32_t all = ~0u;
#pragma unroll
  for (int i = 0; i < Count; ++i) all &= *reinterpret_cast<const uint32_t*>(splits[i].traits);
  all &= all >> 16;
  return all & all >> 8;
}

// Whether the halves are as good as the floats, for so many split tiles of A and then of B.
template <int OfA, int OfB>
__device__ bool halves_suffice(const Scales* splits) {
  const uint32_t a = traits_of_all<OfA>(splits), b = traits_of_all<OfB>(splits + OfA);
  return ((a | b) & kNarrow) || (a & b & kEven);
}

// For a caller of a target's `multiply` that has no work to do while it waits.
struct Nothing {
  __device__ void operator()() const {}
};

// sum += sign * a product of halves. The units go in one at a time, since their own product could
// underflow where the result does not.
template <int Held>
__device__ void add_unscaled(float (&sum)[Held], float sign, const float (&product)[Held],
                             const Scales& a, const Scales* b) {
  const float row_units[2] = {sign * a.units[run_row(0)], sign * a.units[run_row(1)]};
#pragma unroll
  for (int i = 0; i < Held; i += 4) {
    const float* at = b[i / kHeld].units + i % kHeld / 4 * kStep + run_start();
    const float2 col_units = *reinterpret_cast<const float2*>(at);
#pragma unroll
    for (int j = i; j < i + 4; ++j) {
      sum[j] = fmaf(product[j] * row_units[j / 2 % 2], j % 2 ? col_units.y : col_units.x, sum[j]);
    }
  }
}

}  // namespace mlx_cholesky::cuda::tensor_core
