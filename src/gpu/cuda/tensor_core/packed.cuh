// L L^T = A for a matrix whose triangle fits a thread block's shared memory: the whole
// factorization, info included.
//
// It is left-looking, a step of 8 columns at a time, in two phases. All warps share the step's
// products. Then a thread for each row substitutes. That thread also keeps the row's pivot, so that
// it never meets a tensor core.
#pragma once

#include <cstddef>

#include "gpu/cuda/tensor_core/eliminate.cuh"

namespace mlx_cholesky::cuda::tensor_core {

class PackedMatrix {
 public:
  struct alignas(16) Memory {
    float corner[kStep][kStep + 4];  // the step's diagonal block, with its diagonal beside it
    float diagonal[kLargestPacked];  // pivots, and later their roots
    float rows[packed_offset(kLargestPacked / kStep)];  // of which a smaller matrix has only some
  };
  static_assert(offsetof(Memory, rows) == kPackedExtraFloats * sizeof(float));

  // Rows are dealt from the bottom up, so that whole warps finish early. The warps take turns at
  // being first, or else one of a multiprocessor's four schedulers would get most of the work.
  __device__ PackedMatrix(Memory& memory, int order, long matrix)
      : memory_(memory), order_(order), warps_(blockDim.x / kLanes) {
    constexpr unsigned kGoldenRatio = 0x9e3779b9;
    warp_ = (warp_index() + (static_cast<unsigned>(matrix) * kGoldenRatio >> 24)) % warps_;
    row_ = (chol::ceil_div(order, kStep) * kStep - (warp_ + 1) * kLanes) + lane_index();
  }

  // Starts the copies, which `factor` waits for. A thread moves a row or a column, whichever puts
  // neighbours in memory side by side.
  __device__ void load(Window a) {
    const int mine = threadIdx.x;
    if (mine >= order_) return;
    if (chol::column_major(a)) {
      float* to = row_at(mine);
      const float* from = a.base + a.offset + mine * a.row_stride;
#pragma unroll 4
      for (int j = 0; j <= mine; ++j, from += a.col_stride) copy_async(to + j, from);
    } else {
      int top = mine / kStep * kStep;
      const float* from = a.base + a.offset + top * a.row_stride + mine * a.col_stride;
      float* to = row_at(top) + mine;
#pragma unroll 1
      for (; top + kStep <= order_; top += kStep) {
#pragma unroll
        for (int i = 0; i < kStep; ++i, to += pitch_at(top), from += a.row_stride) {
          copy_async(to, from);
        }
      }
#pragma unroll 1
      for (; top < order_; ++top, to += pitch_at(order_), from += a.row_stride)
        copy_async(to, from);
    }
  }

  // The zeros above each warp's columns, which can go out while the matrix comes in.
  __device__ void store_zeros(float* out, Window l) const {
    const int col = threadIdx.x;
    if (col >= order_) return;
    float* to = out + l.offset + col * l.col_stride;
#pragma unroll 1
    for (int top = 0; top < col / kLanes * kLanes; top += kStep) {
#pragma unroll
      for (int i = 0; i < kStep; ++i, to += l.row_stride) *to = 0;
    }
  }

  // Returns the verdict.
  __device__ int factor(float slack) {
    float* mine = row_at(max(row_, 0));
    await_copies();
    __syncthreads();
    float pivot = mine[max(row_, 0)];
#pragma unroll 1
    for (int left = 0; left < order_; left += kStep) {
      take_off_known(left);
      const int in_step = row_ - left;
      if (in_step >= 0 && in_step < kStep) memory_.corner[in_step / 4][kStep + in_step % 4] = pivot;
      __syncthreads();
      if (in_step >= 0) {
        float x[kStep];
        chol::read_row<kStep>(x, mine + left);
        StepBlock triangle(memory_.corner[0], memory_.corner[0] + kStep, kStep + 4);
        float pivots[kStep];
        triangle.factor(pivots);
        pivot -= triangle.substitute(x);
        chol::write_row<kStep>(mine + left, x);
        if (in_step == 0) chol::write_row<kStep>(memory_.diagonal + left, pivots);
      }
      __syncthreads();
    }
    if (row_ >= 0 && row_ < order_) {
      float& entry = memory_.diagonal[row_];
      mine[row_] = entry = chol::root_of_pivot(entry, row_ == order_ - 1 ? slack : chol::kNoSlack);
    }
    __syncthreads();
    return judge(0, order_, [&](int i) { return memory_.diagonal[i]; });
  }

  // Stores the entries that `store_zeros` did not.
  __device__ void store(float* out, Window l, bool failed) const {
    const int col = threadIdx.x;
    if (col >= order_) return;
    const int first = col / kLanes * kLanes;
    float* to = out + l.offset + first * l.row_stride + col * l.col_stride;
#pragma unroll 1
    for (int top = first; top < order_; top += kStep) {
      const float* from = row_at(top) + min(col, top + kStep - 1);
      float values[kStep];
#pragma unroll
      for (int i = 0; i < kStep; ++i) values[i] = from[i * pitch_at(top)];
      if (top >= first + kLanes && top + kStep <= order_ && !failed) {
#pragma unroll
        for (int i = 0; i < kStep; ++i, to += l.row_stride) *to = values[i];
        continue;
      }
#pragma unroll
      for (int i = 0; i < kStep; ++i, to += l.row_stride) {
        const float value = top + i < col ? 0.0f : failed ? NAN : values[i];
        if (top + i < order_) *to = value;
      }
    }
  }

 private:
  static __device__ int pitch_at(unsigned row) { return row / kStep * kStep + kStep + 4; }

  __device__ float* row_at(unsigned row) const {
    return memory_.rows + packed_offset(row / kStep) + row % kStep * pitch_at(row);
  }

  // Sums two steps of columns in each iteration, for so many groups of 16 rows. If the number of
  // steps is odd, the first iteration takes its one step twice and drops the second.
  template <int Groups>
  static __device__ void add_products(float (*sums)[4], const float* const* rows,
                                      const float* others, int left) {
#pragma unroll 1
    for (int k = (left - kStep) / (2 * kStep) * (2 * kStep); k >= 0; k -= 2 * kStep) {
      const int second = k + kStep < left ? kStep : 0;
      const Tf32Halves b(others + k + lane_index() / 16 * second);
      Tf32Halves a[2 * Groups];
#pragma unroll
      for (int i = 0; i < 2 * Groups; ++i) a[i] = Tf32Halves(rows[i / 2] + k + i % 2 * second);
      float products[2 * Groups][4];
      multiply_tf32(products, [&](int i) { return a[i]; }, [&](int) { return b; });
#pragma unroll
      for (int i = 0; i < 4 * Groups; ++i) {
        if (second > 0) sums[i / 4][i % 4] += products[i / 4 * 2 + 1][i % 4];
        sums[i / 4][i % 4] += products[i / 4 * 2][i % 4];
      }
    }
  }

  // Takes the products of all that lies to the left off the step's columns, and copies the step's
  // diagonal block to the corner. Groups of 16 rows are dealt to all warps, from the bottom up.
  __device__ void take_off_known(int left) const {
    const int lane = lane_index(), bottom = chol::ceil_div(order_, kStep) * kStep;
    const int tops[2] = {bottom - (warp_ + 1) * kWarpRows,
                         bottom - (warp_ + warps_ + 1) * kWarpRows};
    if (tops[0] + kWarpRows <= left) return;
    // A finished row stands in as the step's first, and its products are dropped.
    const float* rows[2];
    for (int i = 0; i < 2; ++i) {
      rows[i] = row_at(max(tops[i] + lane % kWarpRows, left)) + lane / kWarpRows * 4;
    }
    const float* others = row_at(left + lane % kStep) + lane / kStep % 2 * 4;
    float sums[2][4] = {};
    if (left > 0) {
      tops[1] + kWarpRows > left ? add_products<2>(sums, rows, others, left)
                                 : add_products<1>(sums, rows, others, left);
    }
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      const int top = tops[part / 2] + part % 2 * kStep;
      if (top < left) continue;
      float2& pair = *reinterpret_cast<float2*>(row_at(top + lane / kQuad) + left + run_start());
      const float2 rest = make_float2(pair.x - sums[part / 2][part % 2 * 2],
                                      pair.y - sums[part / 2][part % 2 * 2 + 1]);
      if (left > 0) pair = rest;  // at first, other warps are still reading their pivots
      if (top == left)
        *reinterpret_cast<float2*>(memory_.corner[lane / kQuad] + run_start()) = rest;
    }
  }

  Memory& memory_;
  int order_, warps_, warp_;
  int row_;  // negative for a thread that has none
};

// This caps the registers at 80, so that they hold as many matrices of 128 rows as shared memory.
__global__ void __launch_bounds__(4 * kTile, 3)
    factor_packed(const __grid_constant__ Launch<PackedArguments> launch) {
  const PackedArguments& p = launch.arguments;
  const float* a = static_cast<float*>(launch.buffers[0]);
  const float* last_entry = static_cast<float*>(launch.buffers[1]);
  float* out = static_cast<float*>(launch.buffers[2]);
  int* info = static_cast<int*>(launch.buffers[3]);
  const long matrix = blockIdx.x;
  await_previous_launch();
  if (chol::is_settled(p.factoring, info, matrix)) return;

  const float slack = chol::last_pivot_slack(
      p.factoring.slack, chol::open_window(last_entry, p.batch, p.factoring.slack.entry, matrix));
  PackedMatrix packed(shared_memory<PackedMatrix::Memory>(), p.factoring.order, matrix);
  packed.load(chol::open_input(a, out, p.batch, p.a, matrix));
  const Window l = chol::open_window(out, p.batch, p.l, matrix);
  packed.store_zeros(out, l);
  const int verdict = packed.factor(slack);
  if (threadIdx.x == 0) info[matrix] = chol::info_of(verdict);
  packed.store(out, l, chol::has_failed(verdict));
}

}  // namespace mlx_cholesky::cuda::tensor_core
