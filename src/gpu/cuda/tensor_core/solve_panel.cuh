// One launch solves X L^T = B for a whole strip, with a thread block for each tile (i, j) of X:
//   X(i, j) L(j, j)^T = B(i, j) - sum of X(i, k) L(j, k)^T over k < j
//
// L's split tiles are there already, and X's are left for the update beyond the strip. Tickets and
// flags work as in factor_panel.cuh. The first flag counts the tickets. Each row of tiles then has
// one that counts its split tiles, and one for each tile's floats, which are seldom waited for.
#pragma once

#include "gpu/cuda/tensor_core/eliminate.cuh"
#include "gpu/cuda/tensor_core/ring.cuh"

namespace mlx_cholesky::cuda::tensor_core {

template <typename Gpu>
class SolveTask {
 public:
  struct Memory {
    union {
      Halves stages[2][2];
      Tile x;
    };
    Tile l;
    Ring<Gpu, 2, 2> ring;
    int ticket;
  };
  static_assert(sizeof(Memory) <= kSolvePanelBytes);

  // Rows of tiles go in bands whose split tiles fit the L2 cache, and each band column by column.
  __device__ SolveTask(const Launch<SolvePanelArguments>& launch, Memory& memory)
      : p_(launch.arguments), buffers_(launch.buffers), memory_(memory) {
    constexpr int kBand = 128;
    const int ticket = __shfl_sync(kAllLanes, memory.ticket, 0);
    const int top = ticket / p_.tiles / kBand * kBand, rest = ticket - top * p_.tiles;
    const int height = min(kBand, static_cast<int>(p_.batch.count) * p_.x_splits.rows - top);
    const int index = top + rest % height;
    progress_ = reinterpret_cast<int*>(scratch()) + 1 + static_cast<long>(index) * (1 + p_.tiles);
    matrix_ = index / p_.x_splits.rows;
    row_ = index % p_.x_splits.rows;
    col_ = rest / height;
    first_ = p_.x.below ? 0 : max(0, row_ + p_.x.diagonal / kTile);
  }

  __device__ void produce() {
    for (int k = first_, ready = 0; k < col_; ++k) {
      if (ready <= k) {
        ready = await(progress_, k + 1);
        Gpu::fence_global();
      }
      const SplitTile* l = split_at(scratch(), p_.l_splits, matrix_, col_ - 1, k);
      memory_.ring.produce(k - first_, memory_.stages[(k - first_) % 2], {x_split(k), l});
    }
    take_over<kSplitTileIsReady>();
    // Nothing waits for the zeros of a triangular X, which finish in any order.
    if (col_ >= first_) publish(progress_, col_ + 1);
    take_over<kFloatsAreReady>();
    publish(progress_ + 1 + col_, 1);
    Gpu::finish_producing();
  }

  __device__ void consume() {
    const Window b = chol::open_input(input(1), out(), p_.batch, p_.b, matrix_);
    float held[kHeld];
    read_held(held, chol::corner(b, row_ * kTile, col_ * kTile));
    load_divisor(memory_.l, l_at(col_), p_.unit_diagonal);
    for (int k = first_; k < col_; ++k) {
      memory_.ring.take(k - first_);
      Halves* halves = memory_.stages[(k - first_) % 2];
      const Scales* scales = memory_.ring.scales(k - first_);
      if (halves_suffice<1, 1>(scales)) {
        float product[kHeld];
        Gpu::template multiply<Format::kWideFp16>(product, halves[0], halves + 1);
        memory_.ring.release(k - first_);
        add_unscaled(held, -1, product, scales[0], scales + 1);
        continue;
      }
      await(progress_ + 1 + k, 1);
      const bool loads_x = block_left() == 0;
      const Window mine = loads_x ? x_at(k) : l_at(k);
      prefetch_block(chol::corner(mine, block_top(), 0));
      add_from_floats<Gpu, chol::kTileThreads>(held, -1, halves[0], halves + 1,
                                               halves + (loads_x ? 0 : 1), mine);
      memory_.ring.release(k - first_);
    }
    sync_consumers();
    substitute_tile(memory_.x, held, memory_.l, 0, min(p_.x.cols - col_ * kTile, kTile));
    float sums[3];
    if (col_ < p_.x_splits.depth)
      split_floats<Format::kWideFp16>(*x_split(col_), memory_.x, kTile, sums);
    hand_over<kSplitTileIsReady>();
    sync_consumers();
    store_tile(out(), x_at(col_), memory_.x);
    hand_over<kFloatsAreReady>();
  }

 private:
  enum { kSplitTileIsReady = 2, kFloatsAreReady };

  __device__ const float* input(int index) const { return static_cast<float*>(buffers_[index]); }
  __device__ float* out() const { return static_cast<float*>(buffers_[2]); }
  __device__ char* scratch() const { return static_cast<char*>(buffers_[3]); }

  __device__ Window l_at(int col) const {
    const Window l = chol::open_input(input(0), out(), p_.batch, p_.l, matrix_);
    return chol::corner(l, col_ * kTile, col * kTile);
  }

  __device__ Window x_at(int col) const {
    const Window x = chol::open_window(out(), p_.batch, p_.x, matrix_);
    return chol::corner(x, row_ * kTile, col * kTile);
  }

  __device__ SplitTile* x_split(int col) const {
    return split_at(scratch(), p_.x_splits, matrix_, row_, col);
  }

  const SolvePanelArguments& p_;
  void* const* buffers_;
  Memory& memory_;
  int* progress_;
  int matrix_, row_, col_;
  int first_;  // the row's first tile that is not zero
};

template <typename Gpu>
__global__ void __launch_bounds__(kPanelThreads, 2)
    solve_panel(const __grid_constant__ Launch<SolvePanelArguments> launch) {
  auto& memory = shared_memory<typename SolveTask<Gpu>::Memory>();
  if (threadIdx.x == 0) memory.ring.init(kConsumerWarps);
  await_previous_launch();
  if (threadIdx.x == 0) memory.ticket = atomicAdd(static_cast<int*>(launch.buffers[3]), 1);
  __syncthreads();
  SolveTask<Gpu> task(launch, memory);
  warp_index() == kConsumerWarps ? task.produce() : task.consume();
}

}  // namespace mlx_cholesky::cuda::tensor_core
