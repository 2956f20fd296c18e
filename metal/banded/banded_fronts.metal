// Large blocks go to the dense kernels, in runs of two. These kernels move them there and back.
//
// A run's front is the part of the matrix, or the rows of M, that touch its one eliminated block.
// Its columns are that block's, the left separator's and the right one's. A thread gathers a few
// rows of one column.
//
// Budget: 0 KB of threadgroup memory.

#include "banded/level.h"
#include "banded/rank.h"
#include "common/grid.h"
#include "common/verdict.h"

namespace chol {

struct BandedFrontArguments {
  Batch batch;
  Tasks tasks;
  Level level;
  Symmetric a;
  Series fronts;
};

struct BandedRowsArguments {
  Batch batch;
  Tasks tasks;
  Level level;
  Staircase stairs;
  Series fronts;
};

struct BandedPivotsArguments {
  Batch batch;
  Tasks tasks;
  Level level;
  View squares;      // of each column of M, added up, or left out
  Series triangles;  // L or, in a QR, the transposed R of the whole front
  Series slots;      // [L V^T U^T]
  View reciprocals;  // one row
};

struct FrontPlace {
  int run;
  int top;
  int col;
};

METAL_FUNC FrontPlace place_in(const constant View& front, int task) {
  const int strip = task / front.cols, strips = ceil_div(front.rows, kGatherRows);
  return FrontPlace{strip / strips, strip % strips * kGatherRows, task % front.cols};
}

METAL_FUNC void put_front(device float* out, Window front, FrontPlace at,
                          const thread float* values) {
  put_run<kGatherRows, 2>(
      out, line_of(flipped(part_of(front, at.top, at.col, front.rows - at.top, 1)), 0), values);
}

// The top rows are [A(t, t) A(t, t - 1) A(t, t + 1)], and the last block is A(t + 1, t + 1).
METAL_FUNC void banded_front(const device float* diagonal_in, const device float* addend_in,
                             const device float* below_in, device float* out,
                             const constant BandedFrontArguments& p, uint3 group, int index) {
  const Task task = take_task(p.batch, p.tasks, group, index);
  const FrontPlace at = place_in(p.fronts.view, task.number);
  const int m = p.level.size, side = at.col / m, col = at.col % m;
  const Window diagonal = open_window(diagonal_in, p.batch, p.a.diagonal.view, task.matrix);
  const Window addend = open_window(addend_in, p.batch, p.a.addend.view, task.matrix);
  const Window below = open_window(below_in, p.batch, p.a.below.view, task.matrix);

  const int t = 2 * at.run + side / 2, rows = variables_in(p.level, t);
  const Line own = line_of(flipped(member(as_lower(diagonal), p.a.diagonal, t, rows)), col);
  const Line more = line_of(flipped(member(as_lower(addend), p.a.addend, t, rows)), col);
  const Window beside = below_block(below, p.a, p.level, t - 1);
  const Line coupling = side == 1 ? line_of(flipped(beside), col) : line_of(beside, col);
  float values[kGatherRows];
  UNROLL
  for (int i = 0; i < kGatherRows; ++i) {
    const int row = at.top + i - side * m;
    values[i] = side > 0 && at.top + i < m  ? get(coupling, at.top + i)
                : side == 1 || row < 0      ? 0.0f
                : row == col && row >= rows ? 1.0f
                                            : get(own, row) + get(more, row);
  }
  const Window fronts = open_window(out, p.batch, p.fronts.view, task.matrix, kRows);
  put_front(out, member(fronts, p.fronts, at.run, fronts.rows), at, values);
}

// The rows that begin in the left separator, and under them those that begin in the block.
METAL_FUNC void banded_rows(const device float* rows_in, device float* out,
                            const constant BandedRowsArguments& p, uint3 group, int index) {
  const Task task = take_task(p.batch, p.tasks, group, index);
  const FrontPlace at = place_in(p.fronts.view, task.number);
  const int m = p.level.size, side = at.col / m, height = p.stairs.rows.view.rows;
  const Window rows = open_window(rows_in, p.batch, p.stairs.rows.view, task.matrix);
  float values[kGatherRows];
  UNROLL
  for (int i = 0; i < kGatherRows; ++i) {
    const bool is_own = at.top + i >= height;
    const int row = at.top + i - (is_own ? height : 0);
    const Line line = staircase_row(rows, p.stairs, p.level, 2 * at.run - int(!is_own), row,
                                    row / p.stairs.height * p.stairs.step);
    const bool is_far = is_own ? side == 2 : side == 0;
    values[i] = side == (is_own ? 1 : 2) ? 0.0f : get(line, at.col % m + (is_far ? m : 0));
  }
  const Window fronts = open_window(out, p.batch, p.fronts.view, task.matrix, kRows);
  put_front(out, member(fronts, p.fronts, at.run, fronts.rows), at, values);
}

// A simdgroup judges all of a block's pivots, and copies a few rows of its slot from the triangle.
// If any pivot fails they are NaN, and so are the rows that a QR leaves to the next level.
METAL_FUNC void banded_pivots(const device float* squares_in, device float* triangles_out,
                              device float* out, const constant BandedPivotsArguments& p,
                              uint3 group, int index, int lane) {
  const Task task = take_task(p.batch, p.tasks, group, index, kLanes);
  const int m = p.level.size, strips = ceil_div(m, kGatherRows);
  const int run = task.number / strips, top = task.number % strips * kGatherRows;
  const Window all = open_window(triangles_out, p.batch, p.triangles.view, task.matrix, kRows);
  const Window triangle = member(all, p.triangles, run, all.rows);
  const Window squares =
      rows_of(open_window(squares_in, p.batch, p.squares, task.matrix), p.level, 2 * run);
  const int variables = variables_in(p.level, 2 * run);

  bool fails = false;
  NO_UNROLL
  for (int j = lane; j < variables; j += kLanes) {
    const float pivot = get(line_of(triangle, j), j);
    fails = fails || !(is_independent(pivot, get(line_of(squares, j), 0), kEpsilon) &&
                       pivot * pivot >= kLeastPivot);
  }
  const float verdict = simd_any(fails) ? NAN : 0.0f;

  const Window slots = open_window(out, p.batch, p.slots.view, task.matrix, kRows);
  const Window slot = member(slots, p.slots, run, m);
  const Line reciprocals = line_of(open_window(out, p.batch, p.reciprocals, task.matrix, kRows), 0);
  NO_UNROLL
  for (int col = lane; col < p.triangles.view.rows; col += kLanes) {
    UNROLL
    for (int i = 0; i < kGatherRows; ++i) {
      const int row = top + i;
      if (row >= m) continue;
      const Line line = line_of(as_lower(triangle), col < m ? row : col);
      const float entry =
          (row == col && row >= variables ? 1.0f : get(line, col < m ? col : row)) + verdict;
      put(out, line_of(slot, row), col, entry);
      if (row == col) put(out, reciprocals, run * m + row, 1.0f / entry);
    }
    if (col >= m && top == 0 && isnan(verdict))
      put(triangles_out, line_of(triangle, col), col, NAN);
  }
}

}  // namespace chol

KERNEL(banded_front, kSmallThreads, 0);
KERNEL(banded_rows, kSmallThreads, 0);
KERNEL(banded_pivots, kSmallThreads, 0);
