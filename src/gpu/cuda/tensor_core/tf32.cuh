// float32 products from TF32 halves, split as they are used. These need no scale, since TF32 has
// float32's range, but they are slower than split tiles.
#pragma once

#include "gpu/cuda/tensor_core/split_tile.cuh"

namespace mlx_cholesky::cuda::tensor_core {

// Tensor cores ignore the bits that `low` has to spare.
__device__ inline void split_tf32(float value, uint32_t& high, uint32_t& low) {
  constexpr uint32_t kLastBit = 1 << 13;
  const uint32_t rounded = (__float_as_uint(value) + kLastBit / 2) & ~(kLastBit - 1);
  high = rounded;
  low = __float_as_uint(value - __uint_as_float(rounded));
}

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
    for (int i = 0; i < 4; ++i) split_tf32(__uint_as_float(bits[i]), high[i], low[i]);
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

// A warp splits the top left block of a window into 32 rows of a split tile's memory, from `top`
// down. That holds half as many columns in TF32 as in fp16.
__device__ inline void load_tf32(Halves& halves, int top, Window w) {
  float values[kBlock];
  load_global(values, w);
  const unsigned lane = lane_index();
  if (chol::column_major(w)) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      uint32_t high[4], low[4];
      for (int i = 0; i < 4; ++i) split_tf32(values[4 * chunk + i], high[i], low[i]);
      halves.at(kHigh, top + lane, chunk) = make_uint4(high[0], high[1], high[2], high[3]);
      halves.at(kLow, top + lane, chunk) = make_uint4(low[0], low[1], low[2], low[3]);
    }
    return;
  }
#pragma unroll
  for (int row = 0; row < kBlock; ++row) {
    auto word = [&](Half half) {
      uint4* chunk = &halves.at(half, row, lane / 4) + top / 8 * kGroupChunks;
      return reinterpret_cast<uint32_t*>(chunk) + lane % 4;
    };
    split_tf32(values[row], *word(kHigh), *word(kLow));
  }
}

// Starts what `load_tf32` would read on its way to the L2 cache, if its lines are dense.
__device__ inline void prefetch_block(Window w) {
  const chol::Line line = chol::line_of(chol::column_major(w) ? chol::flipped(w) : w, lane_index());
  if (chol::holds(line, 0)) prefetch(line.base + line.offset);
}

// sum += sign A B^T over a tile of columns, for split tiles whose halves do not suffice. All
// `Threads` consumers call this, and overwrite those split tiles: each pair of warps loads the top
// left tile of `mine` to `into`, unless that is null.
template <typename Gpu, int Threads, int Held>
__device__ void add_from_floats(float (&sum)[Held], float sign, Halves& a, Halves* b, Halves* into,
                                Window mine) {
#pragma unroll 1
  for (int left = kBlock; left >= 0; left -= kBlock) {
    if (into) load_tf32(*into, block_top(), chol::corner(mine, block_top(), left));
    Gpu::fence_shared();
    barrier_wait<1, Threads>();
    float product[Held];
    Gpu::template multiply<Format::kTf32>(product, a, b);
    if (left > 0) barrier_wait<1, Threads>();
#pragma unroll
    for (int i = 0; i < Held; ++i) sum[i] = fmaf(sign, product[i], sum[i]);
  }
}

}  // namespace mlx_cholesky::cuda::tensor_core
