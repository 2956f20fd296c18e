// One step of L X = B for a few columns: B1 -= L10 X0 for all the rows not yet solved, and then
// L11 X1 = B1 for the first 256 of them.
//
// A threadgroup owns 256 rows of B1, and each of its simdgroups 32. A simdgroup sweeps along its
// rows of L, a block at a time, straight from device memory into registers. The first threadgroup
// goes on through L11, where each simdgroup solves its diagonal block and hands the result to those
// below. The time is that of this chain, so a step is as long as a threadgroup can make it.
#pragma once

#include "common/grid.h"
#include "common/lanes.h"

namespace chol {

// A lane has a 4 x 4 patch in each half of a block, which is four loads in any layout.
struct Patch {
  float entries[4][4];

  // From a window whose corner is the patch's.
  METAL_FUNC void load_device(Window w, bool is_interior) thread {
    float stored[4][4];
    if (w.layout != kStrided && is_interior) {
      UNROLL
      for (int i = 0; i < 4; ++i) load_four(stored[i], corner(as_stored(w), i, 0));
    } else {
      UNROLL
      for (int i = 0; i < 4; ++i) get_run<4, 2>(stored[i], line_of(as_stored(w), i));
    }
    UNROLL
    for (int i = 0; i < 16; ++i) {
      entries[i / 4][i % 4] = is_by_columns(w.layout) ? stored[i % 4][i / 4] : stored[i / 4][i % 4];
    }
  }
};

constant constexpr int kHalfBlock = kBlock / 2;

// Threadgroup memory has a diagonal block, and then a row for each column of X0. Blocks of X1 take
// the places of X0's.
constant constexpr int kSolutionPitch = kSweepRows + kPadding;

// `sums` has a simdgroup's rows of B1, and their products with X. `l` is [L10 L11], and `x0` the
// threadgroup's columns of X0. The lane's first patch is `at` this place in a block.
template <typename Sums>
METAL_FUNC void sweep(thread Sums& sums, Window l, Window x0, int top, Place at, bool unit_diagonal,
                      threadgroup float* stage, int simdgroup, int lane) {
  const int known_steps = x0.rows / kBlock;
  const int steps = top < kSweepRows ? ceil_div(l.cols, kBlock) : known_steps;
  const int own_step = known_steps + simdgroup;
  const int own_steps = top < l.rows ? min(own_step + 1, steps) : 0;
  const bool has_whole_rows = top + kBlock <= l.rows;
  l = corner(as_full(l), top, 0);
  const float diagonal = own_step < steps ? get(line_of(l, lane), own_step * kBlock + lane) : 1.0f;
  l = corner(l, at.row, at.col);

  threadgroup float* solution = stage + kBlockFloats;
  float known[Sums::kWidth];
  get_run<Sums::kWidth, 2>(known, line_of(as_full(x0), simdgroup * kLanes + lane));
  UNROLL
  for (int j = 0; j < Sums::kWidth; ++j) {
    solution[j * kSolutionPitch + simdgroup * kLanes + lane] = known[j];
  }
  const float reciprocal = reciprocal_of(diagonal, unit_diagonal);

  Patch patches[2] = {};
  // Step -1 only loads.
  NO_UNROLL
  for (int step = -1; step < steps; ++step) {
    threadgroup float* x = solution + (step < known_steps ? step : step - known_steps) * kBlock;
    if (step == own_step) {
      UNROLL
      for (int i = 0; i < 8; ++i) {
        write_row<4>(stage + (at.row + i % 4) * kPitch + at.col + i / 4 * kHalfBlock,
                     patches[i / 4].entries[i % 4]);
      }
      sums.solve(stage, x, reciprocal, at, lane);
      patches[0] = patches[1] = Patch{};
    }
    if (step == 0 || step >= known_steps) threadgroup_barrier(mem_flags::mem_threadgroup);
    if (step < own_step && step < own_steps) {
      UNROLL
      for (int side = 0; side < 2; ++side) {
        if (step >= 0) sums.add(patches[side], x + side * kHalfBlock, at);
      }
      // A wait is for every load in flight, so none goes out before both halves are used.
      UNROLL
      for (int side = 0; side < 2; ++side) {
        if (step + 1 == own_steps) continue;
        patches[side].load_device(corner(l, 0, side * kHalfBlock), has_whole_rows);
      }
      l = corner(l, 0, kBlock);
    }
    if (step == known_steps - 1) threadgroup_barrier(mem_flags::mem_threadgroup);
  }
}

}  // namespace chol
