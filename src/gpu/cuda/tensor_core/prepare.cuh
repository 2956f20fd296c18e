// The kernels that fill the scratch memory for the others. Both clear the flags at its start.
#pragma once

#include "gpu/cuda/tensor_core/pivots.cuh"

namespace mlx_cholesky::cuda::tensor_core {

__device__ inline void clear_flags(void* scratch, long count) {
  const long threads = static_cast<long>(gridDim.x) * blockDim.x;
  for (long i = static_cast<long>(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += threads) {
    static_cast<int*>(scratch)[i] = 0;
  }
}

// A thread block makes one split tile of A or of B.
__global__ void __launch_bounds__(chol::kTileThreads, 8)
    split(const __grid_constant__ Launch<SplitArguments> launch) {
  const SplitArguments& p = launch.arguments;
  char* scratch = static_cast<char*>(launch.buffers[2]);
  await_previous_launch();
  clear_flags(scratch, p.flags);
  if (blockIdx.x >= p.a_count + p.b_count) return;

  const bool is_a = blockIdx.x < p.a_count;
  const SplitTiles& splits = is_a ? p.a_splits : p.b_splits;
  const unsigned index = is_a ? blockIdx.x : blockIdx.x - static_cast<unsigned>(p.a_count);
  const int col = index % splits.depth, row = index / splits.depth % splits.rows;
  const int matrix = index / splits.depth / splits.rows;
  const Window operand = chol::open_window(static_cast<float*>(launch.buffers[is_a ? 0 : 1]),
                                           p.batch, is_a ? p.a : p.b, matrix);
  // A product skips a triangle's zeros, but only for all of a cluster's rows at a time.
  constexpr int kRows = product_shape(plan::Target::kHopper).rows();
  const Window band = chol::corner(operand, row * kTile / kRows * kRows, col * kTile);
  if ((!band.above && band.diagonal <= -kRows) || (!band.below && band.diagonal >= kTile)) return;

  Tile& tile = shared_memory<Tile>();
  load_tile(tile, chol::corner(operand, row * kTile, col * kTile));
  __syncthreads();
  float sums[3];
  SplitTile& to = *split_at(scratch, splits, matrix, row, col);
  p.is_narrow ? split_floats<Format::kFp16>(to, tile, kTile, sums)
              : split_floats<Format::kWideFp16>(to, tile, min(band.cols, kTile), sums);
}

// Copies A's diagonal and the probes into float64, padded to whole tiles.
__global__ void start_pivots(const __grid_constant__ Launch<PivotsArguments> launch) {
  const PivotsArguments& p = launch.arguments;
  char* scratch = static_cast<char*>(launch.buffers[1]);
  await_previous_launch();
  clear_flags(scratch, p.flags);
  const Window a =
      chol::open_window(static_cast<float*>(launch.buffers[0]), p.batch, p.a, blockIdx.x / p.tiles);
  const int which = threadIdx.x % kQuad, top = blockIdx.x % p.tiles * kTile;
  const auto entry = [&](int i, int j) { return chol::get(chol::line_of(a, top + i), top + j); };
  const int row = run_row(which > 0), col = run_row(which == 1);
  const float scale = rsqrtf(entry(row, row)) * rsqrtf(entry(col, col));
  *remainder_at(scratch + p.pivots, blockIdx.x) = {entry(row, col), entry(row, col),
                                                   isfinite(scale) ? scale : 0};
}

}  // namespace mlx_cholesky::cuda::tensor_core
