// A 64 x 64 tile of a product, held in the simdgroup matrices of four simdgroups.
//
// Products are summed from zero and meet the matrix that they update once, so its large entries are
// rounded once. Sums run from the last column to the first: a factor's columns shrink, and adding
// the small terms first loses the least.
#pragma once

#include "common/grid.h"
#include "common/held.h"

namespace chol {

constant constexpr int kOperandFloats = kTile * (kStepDepth + kPadding);
constant constexpr int kProductFloats = 2 * kOperandFloats;

// One operand on its way to threadgroup memory, a step at a time. A step is staged as it lies in
// device memory: by rows, or else by columns. Each thread moves two fours of it. By rows, the last
// row stands in for those beyond the edge, whose products are never stored.
template <Layout Of>
struct Operand {
  enum : short {
    kByColumns = is_by_columns(Of),
    kLines = kByColumns ? int(kStepDepth) : int(kTile),
    kLength = kByColumns ? int(kTile) : int(kStepDepth),
    kStride = kLength + kPadding,
  };
  using Loader = mlx::steel::BlockLoader<float, kLines, kLength, kStride, 1, kTileThreads,
                                         is_whole(Of) ? 4 : 1, 4>;
  static_assert(Loader::n_rows == 2, "steel has changed");

  Window stored;  // from this thread's first four
  int gap;        // in lines, to its second
  threadgroup float* staged;
  float fours[8];

  // For the step that starts at column `left`.
  METAL_FUNC Operand(Window w, int left, threadgroup float* stage, int simdgroup, int lane) thread {
    const Loader loader(w.base, 0, stage, static_cast<ushort>(simdgroup),
                        static_cast<ushort>(lane));
    const int last = kByColumns || is_whole(Of) ? kLines - 1 : w.rows - 1;
    stored = corner(as_stored(corner(w, 0, left)), min(int(loader.bi), last), loader.bj);
    gap = kByColumns || is_whole(Of) ? kLines / 2 : max(min(last - loader.bi, kLines / 2), 0);
    staged = loader.dst;
  }

  METAL_FUNC void step_left(int columns) thread {
    stored = corner(stored, kByColumns ? -columns : 0, kByColumns ? 0 : -columns);
  }

  METAL_FUNC void load_device(bool is_interior) thread {
    if (is_whole(Of) || (Of != kStrided && is_interior)) {
      load_four(fours, stored);
      load_four(fours + 4, corner(stored, gap, 0));
    } else {
      get_each<4, 2>(fours, line_of(stored, 0));
      get_each<4, 2>(fours + 4, line_of(stored, gap));
    }
  }

  // A whole step is loaded with whatever lies beyond its triangle, which ends here.
  METAL_FUNC void store_threadgroup(bool is_interior) thread {
    if (is_whole(Of) && !is_interior) {
      UNROLL
      for (int j = 0; j < 8; ++j) {
        fours[j] = holds(line_of(stored, j / 4 * gap), j % 4) ? fours[j] : 0.0f;
      }
    }
    write_row<4>(staged, fours);
    write_row<4>(staged + kLines / 2 * kStride, fours + 4);
  }
};

template <Layout A, Layout B>
using TileMma = mlx::steel::BlockMMA<float, float, kTile, kTile, kSlice, 2, 2, is_by_columns(A),
                                     !is_by_columns(B), Operand<A>::kStride, Operand<B>::kStride>;

// The steps [first, last).
struct Span {
  int first;
  int last;
};

METAL_FUNC Span overlap(Span a, Span b) {
  return Span{max(a.first, b.first), min(a.last, b.last)};
}

METAL_FUNC bool contains(Span span, int step) {
  return step >= span.first && step < span.last;
}

// Outside these, the top 64 rows are zero.
METAL_FUNC Span filled_steps(Window w) {
  const int last = min(w.cols, line_of(w, min(w.rows, int(kTile)) - 1).last);
  return Span{max(0, line_of(w, 0).first) / kStepDepth, ceil_div(last, kStepDepth)};
}

// Inside these, they need no mask.
METAL_FUNC Span interior_steps(Window w) {
  const bool has_rows = w.rows >= kTile || !is_by_columns(w.layout);
  return Span{ceil_div(max(0, line_of(w, kTile - 1).first), kStepDepth),
              has_rows ? line_of(w, 0).last / kStepDepth : 0};
}

// mma += A B^T for the top 64 rows of two windows. `stage` has room for kProductFloats.
//
// With Ahead, each step is read while the one before is multiplied. That costs 16 registers, and is
// for a product in a serial chain, which has no neighbours to hide its waits. Such a product also
// loops over a step's two slices, since in a short dispatch code is time. Without Masks, every step
// must be interior.
template <Layout A, Layout B, bool Ahead, bool Masks = true>
METAL_FUNC void multiply_windows(thread TileMma<A, B>& mma, Window a, Window b,
                                 threadgroup float* stage, int simdgroup, int lane) {
  static_assert(kStepDepth == 2 * kSlice, "a step is two slices");
  using Mma = TileMma<A, B>;
  const Span filled = overlap(filled_steps(a), filled_steps(b));
  const Span interior = overlap(interior_steps(a), interior_steps(b));
  if (filled.first >= filled.last) return;
  threadgroup float* b_stage = stage + kOperandFloats;
  Operand<A> a_step(a, (filled.last - 1) * kStepDepth, stage, simdgroup, lane);
  Operand<B> b_step(b, (filled.last - 1) * kStepDepth, b_stage, simdgroup, lane);
  if (Ahead) {
    a_step.load_device(!Masks);
    b_step.load_device(!Masks);
  }
  NO_UNROLL
  for (int step = filled.last - 1; step >= filled.first; --step) {
    const bool is_interior = !Masks || contains(interior, step);
    if (Ahead) {
      a_step.store_threadgroup(is_interior);
      b_step.store_threadgroup(is_interior);
      // Ahead of the last step, it is read again, which saves a branch.
      a_step.step_left(step > filled.first ? int(kStepDepth) : 0);
      b_step.step_left(step > filled.first ? int(kStepDepth) : 0);
    }
    const int read = Ahead ? max(step - 1, filled.first) : step;
    a_step.load_device(!Masks || contains(interior, read));
    b_step.load_device(!Masks || contains(interior, read));
    if (!Ahead) {
      a_step.store_threadgroup(is_interior);
      b_step.store_threadgroup(is_interior);
      a_step.step_left(kStepDepth);
      b_step.step_left(kStepDepth);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (Ahead) {
      NO_UNROLL
      for (int k = 1; k >= 0; --k) {
        mma.mma(stage + k * Mma::tile_stride_a, b_stage + k * Mma::tile_stride_b);
      }
    } else {
      mma.mma(stage + Mma::tile_stride_a, b_stage + Mma::tile_stride_b);
      mma.mma(stage, b_stage);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
}

// For L L^T on finished columns of a factor whose input has the layout `Of`.
template <Layout Of>
using FactorMma = TileMma<result_layout(Of), result_layout(Of)>;

template <Layout Of, bool Ahead>
METAL_FUNC void multiply_factor_rows(thread FactorMma<Of>& mma, Window l, int top, int left,
                                     threadgroup float* stage, int simdgroup, int lane) {
  multiply_windows<result_layout(Of), result_layout(Of), Ahead, /*Masks=*/false>(
      mma, corner(as_full(l), top, 0), corner(as_full(l), left, 0), stage, simdgroup, lane);
}

}  // namespace chol
