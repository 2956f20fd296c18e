// Where the blocks of a level are: in the matrix, and in its factor.
//
// Eliminating a block leaves a lower triangular pivot L, and its couplings U to the next block and
// V to the separator on its run's left. The factor has 3 m + 1 rows, and a column for each
// variable. That column holds the variable's rows of L, U and V, and last the reciprocal of its
// entry on L's diagonal. Blocks are in the order in which they are eliminated, so neighbouring runs
// write neighbouring columns.
#pragma once

#include "banded/arguments.h"
#include "common/window.h"

namespace chol {

struct Task {
  long matrix;  // past the end of the batch, for a thread that is left over
  int number;
};

// Each task has `lanes` neighbouring threads.
METAL_FUNC Task take_task(const constant Batch& batch, const constant Tasks& tasks, uint3 group,
                          int index, int lanes = 1) {
  const uint place = group.x * uint(kSmallThreads / lanes) + uint(index) / uint(lanes);
  const uint inner = place / uint(tasks.each);
  const long matrix = batch_index(batch, group) * tasks.matrices + long(inner);
  return Task{inner < uint(tasks.matrices) ? matrix : batch.count,
              int(place - inner * uint(tasks.each))};
}

METAL_FUNC bool has_block(const constant Level& level, int t) {
  return uint(t) < uint(level.count);
}

// The number of block t's first variable in the whole matrix.
METAL_FUNC int variable_of(const constant Level& level, int t) {
  return has_block(level, t) ? ((t + 1) * level.spacing - 1) * level.size : 0;
}

METAL_FUNC int variables_in(const constant Level& level, int t) {
  return has_block(level, t) ? min(level.size, level.order - variable_of(level, t)) : 0;
}

// The same for every run of a level. A short run pretends to have blocks of the identity.
METAL_FUNC int steps_in(const constant Level& level) {
  return min(level.length - 1, level.count);
}

// The place of a run's block in the order of elimination.
METAL_FUNC int slot_of(const constant Level& level, int run, int step) {
  const int whole = level.runs - 1;
  return level.done + step * whole + min(step, level.count - whole * level.length) + run;
}

METAL_FUNC Window top_rows(Window w, int rows) {
  w.rows = min(w.rows, rows);
  return w;
}

// A part of a full window. It has no rows if the window has none.
METAL_FUNC Window part_of(Window w, int row, int col, int rows, int cols) {
  w.offset += row * w.row_stride + col * w.col_stride;
  w.rows = w.rows > 0 ? rows : 0;
  w.cols = cols;
  w.diagonal = 0;
  return as_full(w);
}

METAL_FUNC Window member(Window w, const constant Series& series, int t, int rows) {
  w.offset += t * series.stride;
  return top_rows(w, rows);
}

// Block t's rows of a matrix that has a row for each variable.
METAL_FUNC Window rows_of(Window w, const constant Level& level, int t) {
  return part_of(w, variable_of(level, t), 0, variables_in(level, t), w.cols);
}

enum Part : int { kPivot, kNext, kLeft, kReciprocals };

// L without its diagonal, U, V, or one column of reciprocals.
METAL_FUNC Window factor_part(Window factor, const constant Level& level, int run, int step,
                              Part part) {
  const int m = level.size;
  Window w = part_of(flipped(factor), slot_of(level, run, step) * m, part * m, m,
                     part == kReciprocals ? 1 : m);
  w.rows = factor.rows > 0 && has_block(level, run * level.length + step) ? m : 0;
  w.diagonal = -1;
  w.above = part != kPivot;
  return w;
}

// A(t + 1, t).
METAL_FUNC Window below_block(Window below, const constant Symmetric& a,
                              const constant Level& level, int t) {
  return member(below, a.below, t, t < 0 ? 0 : variables_in(level, t + 1));
}

// A row of M, over the columns of blocks t and t + 1, in which it begins at column `shift`.
METAL_FUNC Line staircase_row(Window rows, const constant Staircase& stairs,
                              const constant Level& level, int t, int row, int shift) {
  const int first = t >= 0 ? variables_in(level, t) : level.spacing > 1 ? level.size : 0;
  const int columns = first < level.size ? first : first + variables_in(level, t + 1);
  const long offset = rows.offset + t * stairs.rows.stride + row * rows.row_stride;
  return Line{rows.base,       offset - shift * rows.col_stride,
              rows.col_stride, columns,
              shift,           row < rows.rows ? min(shift + rows.cols, columns) : 0};
}

}  // namespace chol
