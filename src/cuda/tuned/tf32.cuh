// float32 products from TF32 halves, split as they are used. These need no scale, since TF32 has
// float32's range, but they are slower than slabs.
#pragma once

#include "cuda/tuned/tile.cuh"

namespace mlx_cholesky::cuda::tuned {

// A lane's part of four matrices of 8 x 4 floats: those of one A of 16 x 8, or of two Bs of 8 x 8.
struct Tf32Halves {
  uint32_t high[4];
  uint32_t low[4];

  Tf32Halves() = default;

  // Each lane points at four floats in shared memory: one row of one matrix.
  __device__ explicit Tf32Halves(const float* row) {
    uint32_t bits[4];
    load_matrices(bits, reinterpret_cast<const uint4*>(row));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // Tensor cores ignore the bits that `low` has to spare.
      constexpr uint32_t kLastBit = 1 << 13;
      high[i] = (bits[i] + kLastBit / 2) & ~(kLastBit - 1);
      low[i] = __float_as_uint(__uint_as_float(bits[i]) - __uint_as_float(high[i]));
    }
  }
};

// Several products of 16 x 8 x 8, for which `a(i)` gives A's halves and `b(i)` those with B first,
// or second if i is odd. They go side by side, since each instruction waits for the one before.
template <int Count, typename A, typename B>
__device__ void multiply_tf32(float (&products)[Count][4], A a, B b) {
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    for (float& entry : products[i]) entry = 0;
    mma_tf32(products[i], a(i).low, b(i).high + i % 2 * 2);
  }
#pragma unroll
  for (int i = 0; i < Count; ++i) mma_tf32(products[i], a(i).high, b(i).low + i % 2 * 2);
#pragma unroll
  for (int i = 0; i < Count; ++i) mma_tf32(products[i], a(i).high, b(i).high + i % 2 * 2);
}

// A tile in as much memory as its halves take: swizzled, in place of padded.
struct alignas(16) Floats {
  float entries[kTile][kTile];

  __device__ float& at(unsigned row, unsigned col) { return entries[row][col ^ row % 8 * 4]; }

  // From `fetch_tile`.
  __device__ void stash(const float (&values)[kBlock], bool column_major) {
    float* block = &entries[block_top()][block_left()];
    const unsigned lane = lane_index();
    if (column_major) {
#pragma unroll
      for (unsigned j = 0; j < kBlock; j += 4) {
        chol::write_row<4>(block + lane * kTile + (j ^ lane % 8 * 4), values + j);
      }
    } else {
#pragma unroll
      for (unsigned j = 0; j < kBlock; ++j) block[j * kTile + (lane ^ j % 8 * 4)] = values[j];
    }
  }
};

// Four warps load the top left tiles of two windows, with all the reads under way together.
__device__ inline void load_floats(Floats& first, Window a, Floats& second, Window b) {
  float values[2][kBlock];
  fetch_tile(values[0], a);
  fetch_tile(values[1], b);
  first.stash(values[0], chol::column_major(a));
  second.stash(values[1], chol::column_major(b));
}

// sum += sign A B^T for this warp's rows of A.
template <int Held>
__device__ void add_from_floats(float (&sum)[Held], float sign, Floats& a, Floats* b) {
  const unsigned lane = lane_index(), top = threadIdx.x / kLanes % kWorkerWarps * kWarpRows;
#pragma unroll 1
  for (int k = kTile - kStep; k >= 0; k -= kStep) {
    const Tf32Halves left(&a.at(top + lane % kWarpRows, k + lane / kWarpRows * 4));
    const float* rows = &b->at(lane / 16 * kStep + lane % kStep, k + lane / kStep % 2 * 4);
#pragma unroll
    for (int j = 0; j < Held; j += 16, rows += 4 * kStep * kTile) {
      const Tf32Halves right[] = {Tf32Halves(rows), Tf32Halves(rows + 2 * kStep * kTile)};
      float products[4][4];
      multiply_tf32(products, [&](int) { return left; }, [&](int i) { return right[i / 2]; });
#pragma unroll
      for (int i = 0; i < 16; ++i) sum[j + i] = fmaf(sign, products[i / 4][i % 4], sum[j + i]);
    }
  }
}

}  // namespace mlx_cholesky::cuda::tuned
