// C = S + sign A B^T, over those columns of A and B that the slabs hold.
//
// A long product takes several launches, last columns first. The first with anything to add to a
// tile reads S, and later ones read C. Only the last mirrors the tile.
//
// Thread blocks stay on their multiprocessors and take tiles in turn. Two groups of four warps take
// 64 rows each, and the next warp feeds a ring. While one group adds up a slab's product, the other
// has the tensor cores.
//
// A factorization's next panel may run on the multiprocessors that this launch leaves free. Its
// columns then go first, and each of their tiles raises a flag.
#pragma once

#include "cuda/tuned/ring.cuh"
#include "cuda/tuned/tf32.cuh"

namespace mlx_cholesky::cuda::tuned {

template <typename Gpu>
class ProductTask {
 public:
  static constexpr ProductShape kShape = kProductShape<Gpu::kTarget>;
  static constexpr int kRows = kShape.rows(), kCols = kShape.cols;
  static constexpr int kCluster = kShape.cluster, kStages = kShape.stages;
  static constexpr int kASlabs = kTallTile / kTile, kBSlabs = kCols / kTile;
  static_assert(kRows == 2 * kCols && kBSlabs == kCluster);

  struct Memory {
    Halves stages[kStages][kASlabs + kBSlabs];
    Ring<Gpu, kStages, kASlabs + kBSlabs, kCluster> ring;
  };
  static_assert(sizeof(Memory) <= kShape.shared_bytes);

  __device__ ProductTask(const Launch<ProductArguments>& launch, unsigned index)
      : p_(launch.arguments), buffers_(launch.buffers) {
    matrix_ = index / p_.tasks;
    const int task = index % p_.tasks, rows = chol::pieces(p_.c.rows, kRows);
    const chol::Place place = p_.lower_tiles_only
                                  ? lower_square(task / 2, rows)
                                  : chol::any_tile(task, rows, chol::pieces(p_.c.cols, kCols));
    const int top = place.row * kRows;
    top_ = top + blockIdx.x % kCluster * kTallTile;
    left_ = (p_.lower_tiles_only ? 2 * place.col + task % 2 : place.col) * kCols;

    // Outside these columns of tiles, the cluster's rows of A or those of B are zero.
    first_ = max(0, max(first_column(p_.a, top), first_column(p_.b, left_))) / kTile;
    last_ =
        chol::pieces(min(last_column(p_.a, top + kRows), last_column(p_.b, left_ + kCols)), kTile);
    const bool is_above = !p_.c.above && p_.c.diagonal + top + kRows <= left_;
    if (is_above || last_ <= first_) first_ = last_ = 0;
  }

  __device__ bool is_idle() const {
    if (left_ >= p_.c.cols) return true;
    if (p_.info.rows > 0 && static_cast<const int*>(buffers_[3])[matrix_] == 0) return true;
    return last_ == 0 ? p_.first > 0 : last_ <= p_.first || first_ >= p_.last;
  }

  __device__ void feed(Memory& memory, unsigned& turn) const {
    // A slab past the last feeds only entries that are never stored, so the last will do for it.
    const Slab* slabs[kASlabs + kBSlabs];
#pragma unroll
    for (int i = 0; i < kASlabs + kBSlabs; ++i) {
      const Slabs& all = i < kASlabs ? p_.a_slabs : p_.b_slabs;
      const int row = i < kASlabs ? top_ / kTile + i : left_ / kTile + i - kASlabs;
      slabs[i] = slab_at(static_cast<char*>(buffers_[5]), all, matrix_, min(row, all.rows - 1),
                         min(last_, p_.last) - p_.first);
    }
    for (int k = min(last_, p_.last) - 1; k >= max(first_, p_.first); --k, ++turn) {
      for (const Slab*& slab : slabs) --slab;
      memory.ring.feed(turn, memory.stages[turn % kStages], slabs);
    }
    prefetch_window(chol::corner(addend(), top_, left_), kTallTile, kCols);
  }

  __device__ void work(Memory& memory, unsigned& turn, int group) const {
    Held sum = {};
    p_.is_trailing ? add_strip(sum, memory, turn, group) : add_wide_slabs(sum, memory, turn, group);
    const int top = top_ + group * kTile;
    store(sum, top);
    if (left_ < p_.updated.cols * kTile && top < p_.c.rows) raise_flags(top);
  }

 private:
  using Held = float[kBSlabs * kHeld];

  // A factor's strip has an even number of slabs. Each is added up while the next is multiplied.
  __device__ void add_strip(Held& sum, Memory& memory, unsigned& turn, int group) const {
    const auto add_last = [&](const Held& product) {
      const Scales* scales = memory.ring.scales(turn - 1);
      add_unscaled(sum, 1, product, scales[group], scales + kASlabs);
      pin(sum);
    };
    const auto multiply = [&](Held& product, auto meanwhile) {
      memory.ring.take(turn);
      Halves* halves = memory.stages[turn % kStages];
      Gpu::template multiply<Format::kFp16>(product, halves[group], halves + kASlabs, meanwhile);
      memory.ring.release(turn++);
    };
    Held even, odd;
    multiply(even, Nothing{});
    for (int left = p_.last - 2;; left -= 2) {
      multiply(odd, [&] { add_last(even); });
      if (left == 0) break;
      multiply(even, [&] { add_last(odd); });
    }
    add_last(odd);
  }

  __device__ void add_wide_slabs(Held& sum, Memory& memory, unsigned& turn, int group) const {
    const bool is_gram = has_one_operand();
    for (int k = min(last_, p_.last) - 1; k >= max(first_, p_.first); --k, ++turn) {
      memory.ring.take(turn);
      Halves* halves = memory.stages[turn % kStages];
      const Scales* scales = memory.ring.scales(turn);
      if (is_gram || halves_suffice<kASlabs, kBSlabs>(scales)) {
        Held product;
        Gpu::template multiply<Format::kWideFp16>(product, halves[group], halves + kASlabs);
        memory.ring.release(turn);
        add_unscaled(sum, 1, product, scales[group], scales + kASlabs);
        continue;
      }
      // In each group, two warps load a tile of A, and two one of B if there is one for it.
      const bool loads_a = block_left() == 0;
      const int slab = loads_a ? group : kASlabs + group;
      const Window mine = chol::corner(open(loads_a ? 0 : 1, loads_a ? p_.a : p_.b),
                                       (loads_a ? top_ : left_) + group * kTile, k * kTile);
      for (int left = -kTile; k > 0 && left < kBlock; left += kBlock) {
        prefetch_block(chol::corner(mine, block_top(), left));
      }
      add_from_floats<Gpu, kASlabs * chol::kTileThreads>(
          sum, 1, halves[group], halves + kASlabs,
          slab < kASlabs + kBSlabs ? halves + slab : nullptr, mine);
      memory.ring.release(turn);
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
    for (int i = 0; i < kBSlabs * kHeld; ++i) sum[i] += other[i];
    write_held(out(), c, sum, mirrors);
  }

  __device__ void raise_flags(int top) const {
    __syncwarp();
    const int col = left_ / kTile + lane_index();
    if (lane_index() < kBSlabs && col < p_.updated.cols) {
      add_release(flag_of(buffers_[5], p_.updated, top / kTile, col), 1);
    }
  }

  // The panel's columns go in narrow bands, so that it can start soon.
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

  // What halves lose of A A^T, or of its first columns, is tiny beside its diagonal in any units.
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
  if (threadIdx.x == 0) memory.ring.init(Task::kASlabs * kWorkerWarps);
  Gpu::sync_cluster();
  await_previous_launch();

  // A task is kilobytes of the result, so memory runs out long before this overflows.
  const auto tasks = static_cast<unsigned>(launch.arguments.batch.count * launch.arguments.tasks);
  const unsigned first = blockIdx.x / Task::kCluster, stride = gridDim.x / Task::kCluster;
  const int warp = warp_index(), group = warp / kWorkerWarps;
  unsigned turn = 0;
  if (group == Task::kASlabs) {
    Gpu::give_registers();
    for (unsigned index = first; index < tasks && warp % kWorkerWarps == 0; index += stride) {
      const Task task(launch, index);
      if (!task.is_idle()) task.feed(memory, turn);
    }
    Gpu::finish_feeding();
  } else {
    Gpu::take_registers();
    for (unsigned index = first; index < tasks; index += stride) {
      const Task task(launch, index);
      if (!task.is_idle()) task.work(memory, turn, group);
    }
  }
  // A thread block's shared memory must outlast the other's arrivals there.
  Gpu::sync_cluster();
}

}  // namespace mlx_cholesky::cuda::tuned
