// One launch factors a whole strip, left-looking, with a thread block for each tile (i, j) under
// the diagonal:
//   L(i, j) L(j, j)^T = A(i, j) - sum of L(i, k) L(j, k)^T over the strip's k < j
// The one that has tile (i, i - 1) goes straight on to the diagonal tile beside it:
//   L(i, i) L(i, i)^T = A(i, i) - sum of L(i, k) L(i, k)^T over the strip's k < i
//
// A thread block adds each term as soon as its two tiles exist. So the serial chain from one
// diagonal tile to the next is only one wait, one substitution and one term. A flag for each row of
// tiles counts its finished half tiles. Each thread block draws a ticket that names its tile, in an
// order that puts a tile after all that it needs. Whatever it waits for is therefore already
// running, and no schedule can deadlock.
//
// The pivots do not come from tensor cores: see pivots.cuh.
//
// The tiles under a diagonal tile divide by it, and get it through the scratch memory. Its left
// half is published first, so that their substitution starts while the right half is still being
// factored.
//
// The trailing update of the last strip may still be running. A tile of A is then read once its
// flag is up. All of that update's thread blocks have started before any of these, and wait for
// none.
//
// A failed pivot leaves NaN, which spreads to every later diagonal tile. The last one writes info.
#pragma once

#include "gpu/cuda/tensor_core/eliminate.cuh"
#include "gpu/cuda/tensor_core/pivots.cuh"
#include "gpu/cuda/tensor_core/ring.cuh"

namespace mlx_cholesky::cuda::tensor_core {

template <typename Gpu>
class FactorTask {
 public:
  // The ring's last two stages bring the divisor: first to `divisor`, and then to the other slot's
  // `l`.
  union alignas(1024) Stage {
    Halves halves[2];
    struct {
      Tile divisor;
      SplitTile split;
    };
    struct {
      Tile x;
      Tile l;
    };
  };

  struct Memory {
    Stage stages[2];
    Ring<Gpu, 2, 2> ring;
    // Repeats kSplit tileIsReady for racecheck, which does not follow a barrier that warps reach at
    // different instructions.
    Mbarrier split_is_split;
    int ticket;
  };
  static_assert(sizeof(Memory) <= kFactorPanelBytes);

  // Column by column, and in each the tiles next to the diagonal first. The strip's first diagonal
  // tile comes before all, as if from a column outside.
  __device__ FactorTask(const Launch<FactorPanelArguments>& launch, Memory& memory)
      : p_(launch.arguments), buffers_(launch.buffers), memory_(memory) {
    const int batch = static_cast<int>(p_.batch.count);
    int ticket = __shfl_sync(kAllLanes, memory.ticket, 0);
    col_ = p_.first - 1;
    for (int count = batch; ticket >= count; count = batch * (p_.tiles - 1 - col_)) {
      ticket -= count;
      ++col_;
    }
    const int others = p_.tiles - 2 - col_;
    matrix_ = ticket < batch ? ticket : (ticket - batch) / others;
    row_ = ticket < batch ? col_ + 1 : col_ + 2 + (ticket - batch) % others;
  }

  __device__ bool is_settled() const { return chol::is_settled(p_.factoring, info(), matrix_); }

  __device__ void produce() {
    int* progress = reinterpret_cast<int*>(scratch()) + static_cast<long>(matrix_) * p_.tiles;
    if (has_left()) {
      int ready = 0;
      for (int stage = 0, k = p_.first; stage < terms(); ++stage, ++k) {
        if (ready < 2 * k + 2) {
          ready = await(progress + col_, 2 * k + 2);
          ready = min(ready, await(progress + row_, 2 * k + 2));
          Gpu::fence_global();
        }
        memory_.ring.produce(stage, memory_.stages[stage % 2].halves,
                             {split_of(row_, k), split_of(col_, k)});
      }
      const Tile& divisor = *divisor_of(col_);
      for (int half = 0; half < 2; ++half) {
        if (ready <= 2 * col_ + half) {
          ready = await(progress + col_, 2 * col_ + half + 1);
          Gpu::fence_global();
        }
        memory_.ring.produce(terms() + half, half == 0 ? last_stage().divisor : spare_stage().l,
                             divisor);
      }
      take_over<kSplitTileIsReady>();
      if (has_diagonal()) copy_split();
      publish(progress + row_, 2 * col_ + 2);
    }
    if (has_diagonal() && has_divisor()) {
      take_over<kHalfIsReady>();
      publish(progress + row_, 2 * row_ + 1);
      take_over<kDivisorIsReady>();
      publish(progress + row_, 2 * row_ + 2);
    }
    Gpu::finish_producing();
  }

  __device__ void consume() {
    float left[kHeld], diagonal[kHeld];
    if (has_left()) read_updated(left, col_);
    if (has_diagonal()) read_updated(diagonal, row_);
    for (int stage = 0; stage < terms(); ++stage) {
      memory_.ring.take(stage);
      Halves* halves = memory_.stages[stage % 2].halves;
      const Scales* scales = memory_.ring.scales(stage);
      float product[kHeld];
      if (has_diagonal()) {
        Gpu::template multiply<Format::kFp16>(product, halves[0], halves);
        add_unscaled(diagonal, -1, product, scales[0], scales);
      }
      Gpu::template multiply<Format::kFp16>(product, halves[0], halves + 1);
      memory_.ring.release(stage);
      add_unscaled(left, -1, product, scales[0], scales + 1);
    }
    Remainder own = {};
    if (has_diagonal())
      own = {__ldcg(&remainder()->left), __ldcg(&remainder()->given), __ldcg(&remainder()->scale)};
    if (has_left()) finish_left(left, own);
    if (has_diagonal()) finish_diagonal(diagonal, own);

    // No other thread block waits for the rest.
    sync_consumers();
    if (has_left()) store_tile(out(), l_at(col_), spare_stage().x);
    if (has_diagonal()) store_diagonal();
  }

 private:
  enum { kSplitTileIsReady = 2, kHalfIsReady, kDivisorIsReady };

  __device__ int terms() const { return max(col_ - p_.first, 0); }
  __device__ Stage& last_stage() const { return memory_.stages[terms() % 2]; }
  __device__ Stage& spare_stage() const { return memory_.stages[1 - terms() % 2]; }

  __device__ bool has_left() const { return col_ >= p_.first; }
  __device__ bool has_diagonal() const { return row_ == col_ + 1 && row_ < p_.last; }

  __device__ bool has_divisor() const { return row_ + 1 < p_.tiles; }

  __device__ const float* input(int index) const { return static_cast<float*>(buffers_[index]); }
  __device__ float* out() const { return static_cast<float*>(buffers_[2]); }
  __device__ int* info() const { return static_cast<int*>(buffers_[3]); }
  __device__ char* scratch() const { return static_cast<char*>(buffers_[4]); }

  __device__ Window a_at(int col) const {
    const Window a = chol::open_input(input(0), out(), p_.batch, p_.a, matrix_);
    return chol::corner(a, row_ * kTile, col * kTile);
  }

  __device__ Window l_at(int col) const {
    const Window l = chol::open_window(out(), p_.batch, p_.l, matrix_);
    return chol::corner(l, row_ * kTile, col * kTile);
  }

  __device__ SplitTile* split_of(int row, int col) const {
    return split_at(scratch(), p_.splits, matrix_, row - p_.first - 1, col - p_.first);
  }

  __device__ Tile* divisor_of(int col) const {
    return reinterpret_cast<Tile*>(scratch() + p_.divisors) +
           static_cast<long>(matrix_) * p_.splits.depth + col - p_.first;
  }

  __device__ Remainder* remainder() const {
    return remainder_at(scratch() + p_.pivots, static_cast<long>(matrix_) * p_.tiles + row_);
  }

  __device__ void read_updated(float (&held)[kHeld], int col) const {
    if (p_.updated.cols > 0) {
      await(flag_of(scratch(), p_.updated, row_ - p_.first, col - p_.first), kConsumerWarps);
    }
    read_held(held, a_at(col));
  }

  __device__ void copy_split() {
    Gpu::wait(memory_.split_is_split, 0);
    uint4* to = reinterpret_cast<uint4*>(split_of(row_, col_));
    const uint4* from = reinterpret_cast<const uint4*>(&last_stage().split);
    constexpr int kCount = (kHalvesBytes + kScalesBytes) / sizeof(uint4);
#pragma unroll 8
    for (int i = lane_index(); i < kCount; i += kLanes) to[i] = from[i];
  }

  __device__ void finish_left(float (&left)[kHeld], Remainder& own) {
    Tile& x = spare_stage().x;
    SplitTile& split = has_diagonal() ? last_stage().split : *split_of(row_, col_);
    sync_consumers();
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      memory_.ring.take(terms() + half);
      substitute_tile(x, left, half == 0 ? last_stage().divisor : spare_stage().l, half * kBlock,
                      (half + 1) * kBlock);
    }
    float sums[3];
    split_floats<Format::kFp16>(split, x, kTile, sums);
    const int which = threadIdx.x % kQuad;
    own.left -= which == 0 ? sums[0] : which == 1 ? sums[1] : sums[kProbe];
    // A row's tiles finish in order, so these additions do too, and their bits never vary.
    if (!has_diagonal() && which <= kProbe) atomicAdd(&remainder()->left, own.left);
    if (has_diagonal()) {
      Gpu::fence_shared();
      ptx::mbarrier_arrive(&memory_.split_is_split);
    }
    hand_over<kSplitTileIsReady>();
  }

  __device__ void finish_diagonal(float (&diagonal)[kHeld], const Remainder& own) {
    Pivot pivot;
    if (has_left()) {
      sync_consumers();
      SplitTile& split = last_stage().split;
      float product[kHeld];
      Gpu::template multiply<Format::kFp16>(product, split.halves, &split.halves,
                                            [&] { pivot.prepare(own); });
      add_unscaled(diagonal, -1, product, split.scales, &split.scales);
    } else {
      pivot.prepare(own);
    }
    Tile& work = last_stage().divisor;
    const float value = pivot.value(diagonal);
    if (threadIdx.x % kQuad < kProbe) work.beside(run_row(threadIdx.x % kQuad)) = value;
    factor_tile(spare_stage().l, diagonal, work, p_.l.rows - row_ * kTile,
                has_divisor() ? divisor_of(row_) : nullptr, [&] {
                  if (has_divisor()) hand_over<kHalfIsReady>();
                });
    if (has_divisor()) hand_over<kDivisorIsReady>();
  }

  __device__ void store_diagonal() {
    const Window l = l_at(row_);
    Tile& tile = spare_stage().l;
    const int index = threadIdx.x;
    float slack = chol::kNoSlack;
    if (index == l.rows - 1) {
      slack = chol::last_pivot_slack(
          p_.factoring.slack,
          chol::open_window(input(1), p_.batch, p_.factoring.slack.entry, matrix_));
    }
    if (index < min(l.rows, kTile)) {
      tile.at[index][index] = chol::root_of_pivot(tile.beside(index), slack);
    }
    sync_consumers();

    int verdict = chol::kAllPositive;
    if (l.rows <= kTile) {
      const int top = row_ * kTile;
      verdict = judge(top, top + l.rows, [&](int i) { return tile.at[i - top][i - top]; });
      // This strip's earlier tiles may not be in L yet, but their reciprocals tell the same.
      const auto earlier = [&](int i) {
        return i < p_.first * kTile ? out()[l.offset - (top - i) * (l.row_stride + l.col_stride)]
                                    : divisor_of(i / kTile)->beside(i % kTile);
      };
      if (chol::has_failed(verdict)) verdict = min(verdict, judge(0, top, earlier));
      // Every thread of this launch has asked whether the matrix is settled by now.
      if (index == 0) info()[matrix_] = chol::info_of(verdict);
    }
    store_tile(out(), l, tile, chol::has_failed(verdict));
  }

  const FactorPanelArguments& p_;
  void* const* buffers_;
  Memory& memory_;
  int matrix_, row_, col_;
};

template <typename Gpu>
__global__ void __launch_bounds__(kPanelThreads, Gpu::kResidentPanels)
    factor_panel(const __grid_constant__ Launch<FactorPanelArguments> launch) {
  auto& memory = shared_memory<typename FactorTask<Gpu>::Memory>();
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(&memory.split_is_split, chol::kTileThreads);
    memory.ring.init(kConsumerWarps);
  }
  const bool is_beside_update = launch.arguments.updated.cols > 0;
  is_beside_update ? admit_next_launch() : await_previous_launch();
  int* tickets = static_cast<int*>(launch.buffers[4]) + launch.arguments.tickets;
  if (threadIdx.x == 0) memory.ticket = atomicAdd(tickets, 1);
  __syncthreads();
  FactorTask<Gpu> task(launch, memory);
  if (task.is_settled()) return;
  warp_index() == kConsumerWarps ? task.produce() : task.consume();
  // The next launch waits only for this one, which must therefore outlast the update.
  if (is_beside_update && memory.ticket == gridDim.x - 1) await_previous_launch();
}

}  // namespace mlx_cholesky::cuda::tensor_core
