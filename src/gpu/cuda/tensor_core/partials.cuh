// The partial sums of a long product with a small result: P(i) = A(i) B(i)^T, where A(i) and B(i)
// are the i-th so many columns of A and B.
//
// A thread block owns a tile of one partial sum. It splits its operands as it loads them, so they
// are read once and need no scratch. Several share a multiprocessor, and hide each other's waits.
#pragma once

#include "gpu/cuda/tensor_core/tf32.cuh"

namespace mlx_cholesky::cuda::tensor_core {

template <typename Gpu>
__global__ void __launch_bounds__(chol::kTileThreads, 4)
    sum_partially(const __grid_constant__ Launch<PartialsArguments> launch) {
  const PartialsArguments& p = launch.arguments;
  struct alignas(1024) Memory {
    Halves halves[2];
  };
  Halves* halves = shared_memory<Memory>().halves;
  await_previous_launch();
  const unsigned cols = chol::ceil_div(p.partials.cols, kTile);
  const unsigned tiles = chol::ceil_div(p.partials.rows, kTile) * cols;
  const unsigned splits = chol::ceil_div(p.a.cols, p.depth);
  const int top = blockIdx.x % tiles / cols * kTile, left = blockIdx.x % cols * kTile;
  const int split = blockIdx.x / tiles % splits, matrix = blockIdx.x / tiles / splits;

  // Two warps load A, and two B.
  const int side = warp_index() / 2;
  const Window mine = chol::corner(chol::open_window(static_cast<float*>(launch.buffers[side]),
                                                     p.batch, side == 0 ? p.a : p.b, matrix),
                                   side == 0 ? top : left, split * p.depth);
  const bool is_wanted = p.partials.above || p.partials.diagonal + top + kTile > left;
  const int filled = p.a.above ? p.depth : p.a.diagonal + top + kTile - split * p.depth;
  float sum[kHeld] = {};
  for (int k = is_wanted ? (min(min(p.depth, filled), mine.cols) - 1) & -kTile : -1; k >= 0;
       k -= kTile) {
    add_from_floats<Gpu, chol::kTileThreads>(sum, 1, halves[0], halves + 1, halves + side,
                                             chol::corner(mine, 0, k));
    sync_consumers();
  }
  float* out = static_cast<float*>(launch.buffers[2]);
  Window result = chol::corner(chol::open_window(out, p.batch, p.partials, matrix), top, left);
  result.offset += long{split} * p.partials.rows * result.row_stride;
  write_held(out, result, sum, /*mirrored=*/false);
}

}  // namespace mlx_cholesky::cuda::tensor_core
