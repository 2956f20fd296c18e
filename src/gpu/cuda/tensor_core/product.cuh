// C = S + sign A B^T, over those columns of A and B that the split tiles hold.
//
// A long product takes several launches, last columns first. The first with anything to add to a
// tile reads S, and later ones read C. Only the last mirrors the tile.
//
// Thread blocks are persistent: each takes one tile of C after another. It has two groups of four
// consumer warps, with 64 rows each, and a producer warp. While one group adds up its last product,
// the other has the tensor cores.
//
// A factorization's next panel may run on the multiprocessors that this launch leaves free. Its
// columns then go first, and each of their tiles raises a flag.
#pragma once

#include "gpu/cuda/tensor_core/ring.cuh"
#include "gpu/cuda/tensor_core/tf32.cuh"

namespace mlx_cholesky::cuda::tensor_core {

template <typename Gpu>
class ProductTask {
 public:
  static constexpr ProductShape kShape = product_shape(Gpu::kTarget);
  static constexpr int kRows = kShape.rows(), kCols = kShape.cols;
  static constexpr int kCluster = kShape.cluster, kStages = kShape.stages;
  static constexpr int kASplitTiles = kTallTile / kTile, kBSplitTiles = kCols / kTile;
  static_assert(kRows == 2 * kCols && kBSplitTiles == kCluster);

  struct Memory {
    Halves stages[kStages][kASplitTiles + kBSplitTiles];
    Ring<Gpu, kStages, kASplitTiles + kBSplitTiles, kCluster> ring;
  };
  static_assert(sizeof(Memory) <= kShape.shared_bytes);

  __device__ ProductTask(const Launch<ProductArguments>& launch, unsigned index)
      : p_(launch.arguments), buffers_(launch.buffers) {
    matrix_ = index / p_.tasks;
    const int task = index % p_.tasks, rows = chol::ceil_div(p_.c.rows, kRows);
    const chol::Place place = p_.lower_tiles_only
                                  ? lower_square(task / 2, rows)
                                  : chol::any_tile(task, rows, chol::ceil_div(p_.c.cols, kCols));
    const int top = place.row * kRows;
    top_ = top + blockIdx.x % kCluster * kTallTile;
    left_ = (p_.lower_tiles_only ? 2 * place.col + task % 2 : place.col) * kCols;

    // Outside these columns of tiles, the cluster's rows of A or those of B are zero.
    first_ = max(0, max(first_column(p_.a, top), first_column(p_.b, left_))) / kTile;
    last_ = chol::ceil_div(min(last_column(p_.a, top + kRows), last_column(p_.b, left_ + kCols)),
                           kTile);
    const bool is_above = !p_.c.above && p_.c.diagonal + top + kRows <= left_;
    if (is_above || last_ <= first_) first_ = last_ = 0;
  }

  __device__ bool is_idle() const {
    if (left_ >= p_.c.cols) return true;
    if (p_.info.rows > 0 && static_cast<const int*>(buffers_[3])[matrix_] == 0) return true;
    return last_ == 0 ? p_.first > 0 : last_ <= p_.first || first_ >= p_.last;
  }

  __device__ void produce(Memory& memory, unsigned& stage) const {
    // A tile of C at the edge may reach past the last split tile. What it computes there is never
    // stored, so it loads the last one again.
    const SplitTile* splits[kASplitTiles + kBSplitTiles];
#pragma unroll
    for (int i = 0; i < kASplitTiles + kBSplitTiles; ++i) {
      const SplitTiles& all = i < kASplitTiles ? p_.a_splits : p_.b_splits;
      const int row = i < kASplitTiles ? top_ / kTile + i : left_ / kTile + i - kASplitTiles;
      splits[i] = split_at(static_cast<char*>(buffers_[5]), all, matrix_, min(row, all.rows - 1),
                           min(last_, p_.last) - p_.first);
    }
    for (int k = min(last_, p_.last) - 1; k >= max(first_, p_.first); --k, ++stage) {
      for (const SplitTile*& split : splits) --split;
      memory.ring.produce(stage, memory.stages[stage % kStages], splits);
    }
    prefetch_window(chol::corner(addend(), top_, left_), kTallTile, kCols);
  }

  __device__ void consume(Memory& memory, unsigned& stage, int group) const {
    Held sum = {};
    p_.is_narrow&& last_ > 0 ? add_narrow_splits(sum, memory, stage, group)
                             : add_wide_splits(sum, memory, stage, group);
    const int top = top_ + group * kTile;
    store(sum, top);
    if (left_ < p_.updated.cols * kTile && top < p_.c.rows) raise_flags(top);
  }

 private:
  using Held = float[kBSplitTiles * kHeld];

  // Each is added up while the next is multiplied.
  __device__ void add_narrow_splits(Held& sum, Memory& memory, unsigned& stage, int group) const {
    const auto add_last = [&](const Held& product) {
      const Scales* scales = memory.ring.scales(stage - 1);
      add_unscaled(sum, 1, product, scales[group], scales + kASplitTiles);
      pin(sum);
    };
    const auto multiply = [&](Held& product, auto meanwhile) {
      memory.ring.take(stage);
      Halves* halves = memory.stages[stage % kStages];
      Gpu::template multiply<Format::kFp16>(product, halves[group], halves + kASplitTiles,
                                            meanwhile);
      memory.ring.release(stage++);
    };
    Held even, odd;
    multiply(even, Nothing{});
    for (int left = p_.last - p_.first - 2;; left -= 2) {
      multiply(odd, [&] { add_last(even); });
      if (left == 0) break;
      multiply(even, [&] { add_last(odd); });
    }
    add_last(odd);
  }

  __device__ void add_wide_splits(Held& sum, Memory& memory, unsigned& stage, int group) const {
    const bool is_gram = has_one_operand();
    for (int k = min(last_, p_.last) - 1; k >= max(first_, p_.first); --k, ++stage) {
      memory.ring.take(stage);
      Halves* halves = memory.stages[stage % kStages];
      const Scales* scales = memory.ring.scales(stage);
      if (is_gram || halves_suffice<kASplitTiles, kBSplitTiles>(scales)) {
        Held product;
        Gpu::template multiply<Format::kWideFp16>(product, halves[group], halves + kASplitTiles);
        memory.ring.release(stage);
        add_unscaled(sum, 1, product, scales[group], scales + kASplitTiles);
        continue;
      }
      // In each group, two warps load a tile of A, and two one of B if there is one for it.
      const bool loads_a = block_left() == 0;
      const int split = loads_a ? group : kASplitTiles + group;
      const Window mine = chol::corner(open(loads_a ? 0 : 1, loads_a ? p_.a : p_.b),
                                       (loads_a ? top_ : left_) + group * kTile, k * kTile);
      for (int left = -kTile; k > 0 && left < kBlock; left += kBlock) {
        prefetch_block(chol::corner(mine, block_top(), left));
      }
      add_from_floats<Gpu, kASplitTiles * chol::kTileThreads>(
          sum, 1, halves[group], halves + kASplitTiles,
          split < kASplitTiles + kBSplitTiles ? halves + split : nullptr, mine);
      memory.ring.release(stage);
    }
  }

  __device__ void store(Held& sum, int top) const {
#pragma unroll
    for (float& entry : sum) entry *= p_.sign;
    const Window s = chol::corner(addend(), top, left_), c = chol::corner(result(), top, left_);
    const bool mirrors = p_.mirrored && first_ >= p_.first;
    if (!mirrors && is_same(s, c) && add_held(out(), c, sum)) return;
    Held other;
    read_held(other, s);
#pragma unroll
    for (int i = 0; i < kBSplitTiles * kHeld; ++i) sum[i] += other[i];
    write_held(out(), c, sum, mirrors);
  }

  __device__ void raise_flags(int top) const {
    __syncwarp();
    const int col = left_ / kTile + lane_index();
    if (lane_index() < kBSplitTiles && col < p_.updated.cols) {
      atomic(flag_of(buffers_[5], p_.updated, top / kTile, col))
          .fetch_add(1, ::cuda::memory_order_release);
    }
  }

  // The tiles that the next panel needs come first, in narrow bands of columns, so that it can
  // start soon.
  __device__ chol::Place lower_square(int index, int rows) const {
    constexpr int kBand = 512 / kRows;
    int left = 0, cols = rows;
    for (; left * kRows < p_.updated.cols * kTile; left += cols, cols = rows - left) {
      cols = min(int{kBand}, cols);
      const int count = (rows - left) * cols - chol::triangle_number(cols - 1);
      if (index < count) break;
      index -= count;
    }
    const chol::Place place = chol::lower_tile(index, cols);
    return {left + place.row, left + place.col};
  }

  // Whether two windows that have entries show the same ones, as far as both reach.
  static __device__ bool is_same(const Window& a, const Window& b) {
    return a.rows > 0 && a.base + a.offset == b.base + b.offset && a.row_stride == b.row_stride &&
           a.col_stride == b.col_stride && a.below == b.below && a.above == b.above;
  }

  static __device__ int first_column(const View& view, int top) {
    return view.below ? 0 : top + view.diagonal;
  }

  static __device__ int last_column(const View& view, int bottom) {
    return view.above ? view.cols : min(view.cols, min(bottom, view.rows) + view.diagonal);
  }

  __device__ float* out() const { return static_cast<float*>(buffers_[4]); }

  __device__ Window open(int index, const View& view) const {
    return chol::open_input(static_cast<float*>(buffers_[index]), out(), p_.batch, view, matrix_);
  }

  __device__ Window result() const { return chol::open_window(out(), p_.batch, p_.c, matrix_); }
  __device__ Window addend() const { return last_ <= p_.last ? open(2, p_.s) : result(); }

  // If A and B are one matrix, what the fp16 halves lose is tiny beside the diagonal of the
  // product, whatever the units.
  __device__ bool has_one_operand() const { return is_same(open(0, p_.a), open(1, p_.b)); }

  const ProductArguments& p_;
  void* const* buffers_;
  int matrix_, top_, left_;
  int first_, last_;
};

template <typename Gpu>
__device__ void multiply_tiles(const Launch<ProductArguments>& launch) {
  using Task = ProductTask<Gpu>;
  auto& memory = shared_memory<typename Task::Memory>();
  if (threadIdx.x == 0) memory.ring.init(Task::kASplitTiles * kConsumerWarps);
  Gpu::sync_cluster();
  await_previous_launch();

  // A task is kilobytes of the result, so memory runs out long before this overflows.
  const auto tasks = static_cast<unsigned>(launch.arguments.batch.count * launch.arguments.tasks);
  const unsigned first = blockIdx.x / Task::kCluster, stride = gridDim.x / Task::kCluster;
  const int warp = warp_index(), group = warp / kConsumerWarps;
  unsigned stage = 0;
  if (group == Task::kASplitTiles) {
    Gpu::give_registers();
    for (unsigned index = first; index < tasks && warp % kConsumerWarps == 0; index += stride) {
      const Task task(launch, index);
      if (!task.is_idle()) task.produce(memory, stage);
    }
    Gpu::finish_producing();
  } else {
    Gpu::take_registers();
    for (unsigned index = first; index < tasks; index += stride) {
      const Task task(launch, index);
      if (!task.is_idle()) task.consume(memory, stage, group);
    }
  }
  // A thread block's shared memory must outlast the other's arrivals there.
  Gpu::sync_cluster();
}

}  // namespace mlx_cholesky::cuda::tensor_core
