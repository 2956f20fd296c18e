// L X = B for up to a tile of rows, with a column of B in each thread's registers:
//   x0 = L00^-1 b0,  b1 -= L10 x0,  x1 = L11^-1 b1
// Rows is the most that L may have: 8, a block's or a tile's.
#pragma once

#include "common/lanes.h"

namespace chol {

// A simdgroup loads each of L's blocks 00, 10 and 11, or the first alone, and its diagonal's
// reciprocals. A barrier must follow.
template <int Rows>
METAL_FUNC void load_triangle(threadgroup float* stage, Window l, bool unit_diagonal, int simdgroup,
                              int lane) {
  if (simdgroup >= (Rows > kBlock ? 3 : 1)) return;
  threadgroup float* block = stage + simdgroup * kBlockFloats;
  l = corner(as_full(l), min(simdgroup, 1) * kBlock, simdgroup / 2 * kBlock);
  const float diagonal = get(line_of(l, lane), lane);
  load_ragged_block(block, l, lane);
  block[lane * kPitch + kBlock] = lane < l.rows ? reciprocal_of(diagonal, unit_diagonal) : 0.0f;
}

template <int Rows>
struct Column {
  enum : int { kRun = Rows < kBlock ? Rows : int(kBlock) };

  float solved[kBlock];
  float next[kBlock];

  METAL_FUNC void load_device(Window b, int col) thread {
    get_run<kRun, 2>(solved, line_of(flipped(b), col));
    if (Rows > kBlock) get_run<kRun, 2>(next, line_of(flipped(corner(b, kBlock, 0)), col));
  }

  // Leaves the block of x that starts at row `top` in `solved`. The blocks must come in order.
  METAL_FUNC void solve(const threadgroup float* stage, int top, int rows) thread {
    if (top > 0) {
      subtract_dots<kBlock>(next, solved, stage + kBlockFloats, kPitch, rows - kBlock);
      UNROLL
      for (int j = 0; j < kBlock; ++j) solved[j] = next[j];
    }
    substitute_row(solved, stage + 2 * top * kPitch, min(rows - top, int(kRun)));
  }
};

}  // namespace chol
