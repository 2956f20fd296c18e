// Large products on Hopper: the kernel that splits both operands into TF32 halves.

#include "cuda/hopper/product.cuh"

namespace mlx_cholesky::cuda::hopper {

namespace {

using chol::kTile;

// A thread block takes one tile of A or of B, which makes two slabs.
__global__ void __launch_bounds__(chol::kTileThreads)
    split(const __grid_constant__ Launch<SplitArguments> launch) {
  const SplitArguments& s = launch.arguments;
  static_assert(Tf32::kDepth == chol::kBlock);
  __shared__ __align__(16) float stage[chol::kFullTileFloats];
  await_previous_launch();
  const bool is_a = blockIdx.x < s.a_tiles;
  const Slabs& slabs = is_a ? s.a_slabs : s.b_slabs;
  const unsigned index = is_a ? blockIdx.x : blockIdx.x - s.a_tiles;
  const unsigned across = slabs.depth / 2;
  const int col = index % across, row = index / across % slabs.rows;
  const long matrix = index / across / slabs.rows;

  const int warp = warp_index(), lane = lane_index();
  const chol::Window operand =
      chol::open_window(floats(launch, is_a ? 0 : 1), s.batch, is_a ? s.a : s.b, matrix);
  float* block = stage + warp * chol::kBlockFloats;
  chol::load_block<chol::kBlock>(
      block, chol::block_of(chol::corner(operand, row * kTile, col * kTile), warp), lane);
  __syncwarp();
  Slab* slab = slab_at(launch.buffers[2], slabs, matrix, row, 2 * col + warp / 2);
#pragma unroll
  for (int i = lane / kChunksPerRow; i < chol::kBlock; i += chol::kLanes / kChunksPerRow) {
    const int chunk = lane % kChunksPerRow;
    float values[4];
    chol::read_row<4>(values, block + i * chol::kPitch + 4 * chunk);
    Tf32::split(slab, chunk_index(warp % 2 * chol::kBlock + i, chunk), values);
  }
}

const Registration registered[] = {{"hopper_split", split},
                                   {"hopper_product_tf32", slab_product<Tf32>}};

}  // namespace

}  // namespace mlx_cholesky::cuda::hopper
