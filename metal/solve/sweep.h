// One step of L X = B for a few columns: B1 -= L10 X0 for all the rows not yet solved, and then
// L11 X1 = B1 for the first 256 of them.
//
// A threadgroup owns 256 rows of B1, and each of its simdgroups 32. A simdgroup sweeps along its
// rows of L, a block at a time, straight from device memory into registers. The first threadgroup
// goes on through L11, where each simdgroup solves its diagonal block and hands the result to those
// below. The time is that of this chain, so a step is as long as a threadgroup can make it. And no
// link waits for its diagonal block: the simdgroup two above, which is done by then, has staged it.
#pragma once

#include "common/grid.h"
#include "common/lanes.h"

namespace chol {

// A lane has a 4 x 4 patch in each half of a block, which is four loads in any layout.
struct Patch {
  float entries[4][4];

  // From a window whose corner is the patch's. What lies beyond its edge reaches no result.
  METAL_FUNC void load_device(Window w, bool is_interior) thread {
    float stored[4][4];
    if (w.layout != kStrided && is_interior) {
      UNROLL
      for (int i = 0; i < 4; ++i) load_four(stored[i], corner(as_stored(w), i, 0));
    } else {
      UNROLL
      for (int i = 0; i < 4; ++i) get_clamped<4, 2>(stored[i], as_stored(w), i, 0);
    }
    UNROLL
    for (int i = 0; i < 16; ++i) {
      entries[i / 4][i % 4] = is_by_columns(w.layout) ? stored[i % 4][i / 4] : stored[i / 4][i % 4];
    }
  }
};

constant constexpr int kHalfBlock = kBlock / 2;

// Threadgroup memory has two diagonal blocks, which take turns, and then a row for each column of
// X0. Blocks of X1 take the places of X0's.
constant constexpr int kDiagonalFloats = 2 * kBlockFloats;
constant constexpr int kSolutionPitch = kSweepRows + kPadding;

// `sums` has a simdgroup's rows of B1, and their products with X. `l` is [L10 L11], and `x0` the
// threadgroup's columns of X0. `first` is the place of the lane's first patch in a block.
template <typename Sums>
METAL_FUNC void sweep(thread Sums& sums, Window l, Window x0, int top, Place first,
                      bool unit_diagonal, threadgroup float* stage, int simdgroup, int lane) {
  const int known_steps = x0.rows / kBlock;
  const int steps = top < kSweepRows ? ceil_div(l.cols, kBlock) : known_steps;
  const int own_step = known_steps + simdgroup;
  const int products = top < l.rows ? min(own_step, steps) : 0;
  l = corner(as_full(l), top, 0);
  const float diagonal = own_step < steps ? get(line_of(l, lane), own_step * kBlock + lane) : 1.0f;
  l = corner(l, first.row, first.col);
  threadgroup float* block = stage + simdgroup % 2 * kBlockFloats;

  threadgroup float* solution = stage + kDiagonalFloats;
  float known[Sums::kWidth];
  get_each<Sums::kWidth, 2>(known, line_of(as_full(x0), simdgroup * kLanes + lane));
  UNROLL
  for (int j = 0; j < Sums::kWidth; ++j) {
    solution[j * kSolutionPitch + simdgroup * kLanes + lane] = known[j];
  }
  const float reciprocal = reciprocal_of(diagonal, unit_diagonal);

  Patch patches[2] = {};
  const int first_diagonal = simdgroup < 2 ? -2 : own_step;
  bool holds_diagonal = false;
  // The steps before 0 only load: the first two diagonal blocks, and then each first block.
  NO_UNROLL
  for (int step = -2; step < steps; ++step) {
    threadgroup float* x = solution + (step < known_steps ? step : step - known_steps) * kBlock;
    const Place at = {unhoisted(first.row, step + 2), unhoisted(first.col, step + 2)};
    if (holds_diagonal) {
      UNROLL
      for (int i = 0; i < 8; ++i) {
        write_row<4>(block + (at.row + i % 4) * kPitch + at.col + i / 4 * kHalfBlock,
                     patches[i / 4].entries[i % 4]);
      }
    }
    if (step == own_step) {
      sums.solve(block, x, reciprocal, at, unhoisted(lane, step + 2));
      patches[0] = patches[1] = Patch{};
    }
    if (step == 0 || step >= known_steps) threadgroup_barrier(mem_flags::mem_threadgroup);
    if (step >= 0 && step < products) {
      UNROLL
      for (int side = 0; side < 2; ++side) sums.add(patches[side], x + side * kHalfBlock, at);
    }
    // A wait is for every load in flight, so none goes out before both halves are used. Selects
    // choose the block: with branches, the compiler would keep a second pair of patches.
    const bool takes_diagonal = step == own_step || step == first_diagonal;
    const int down = step == own_step ? 2 : 0;
    const int col = takes_diagonal ? own_step + down : step + 1;
    const bool loads = uint(col) < uint(takes_diagonal ? steps : products);
    holds_diagonal = takes_diagonal & loads;
    if (loads) {
      const Window next = corner(l, down * kBlock, col * kBlock);
      UNROLL
      for (int side = 0; side < 2; ++side) {
        patches[side].load_device(corner(next, 0, side * kHalfBlock), next.rows + at.row >= kBlock);
      }
    }
    if (step == known_steps - 1) threadgroup_barrier(mem_flags::mem_threadgroup);
  }
}

}  // namespace chol
