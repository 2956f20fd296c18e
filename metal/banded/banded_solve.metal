// One level of each half of a solve, with a task for each run and column of B. Forwards,
//   y = L^-1 b(t),   b(t + 1) -= U y,   b(left) -= V y,
// and backwards,
//   x(t) = L^-T (y - U^T x(t + 1) - V^T x(left)).
// A separator's right-hand side waits in its rows of X, less what the run on its right adds, which
// is in `reduced`.
//
// Budget: 0 KB of threadgroup memory.

#include "banded/run.h"

namespace chol {

struct BandedForwardArguments {
  Batch batch;
  Tasks tasks;
  Level level;
  View factor;
  View b;       // X, above the first level
  View addend;  // the last level's `reduced`, or left out
  View x;
  View y;        // in the order of elimination
  View reduced;  // m rows for each separator
};

struct BandedBackwardArguments {
  Batch batch;
  Tasks tasks;
  Level level;
  View factor;
  View y;
  View x;
};

// Block number `place`, of rows that are m to a block.
METAL_FUNC Line line_in(Window w, const constant Level& level, int place, bool exists, int row) {
  return line_of(part_of(w, place * level.size, 0, exists ? level.size : 0, w.cols), row);
}

METAL_FUNC float right_hand_side(Window b, Window addend, const constant Level& level, int t,
                                 int row, int col) {
  return get(line_of(rows_of(b, level, t), row), col) +
         get(line_in(addend, level, t, has_block(level, t), row), col);
}

template <int M>
METAL_FUNC void banded_forward(const device float* factor_in, const device float* b_in,
                               const device float* addend_in, device float* x_out,
                               device float* y_out, device float* reduced_out,
                               const constant BandedForwardArguments& p, uint3 group, int index) {
  const Task task = take_task(p.batch, p.tasks, group, index, M);
  const int run = task.number / p.x.cols, col = task.number % p.x.cols, row = index % M;
  const int first = run * p.level.length;
  const Window factor = open_window(factor_in, p.batch, p.factor, task.matrix, kRows);
  const Window b = open_input(b_in, x_out, p.batch, p.b, task.matrix);
  const Window addend = open_window(addend_in, p.batch, p.addend, task.matrix, kRows);
  const Window y = open_window(y_out, p.batch, p.y, task.matrix, kRows);

  float value = right_hand_side(b, addend, p.level, first, row, col);
  float left = 0.0f;
  NO_UNROLL
  for (int step = 0; step < steps_in(p.level); ++step) {
    float l[M], u[M], v[M];
    load_row<M>(l, factor_part(factor, p.level, run, step, kPivot), row);
    load_row<M>(u, factor_part(factor, p.level, run, step, kNext), row);
    load_row<M>(v, factor_part(factor, p.level, run, step, kLeft), row);
    const float reciprocal = load_reciprocal(factor, p.level, run, step, row);
    const float next = right_hand_side(b, addend, p.level, first + step + 1, row, col);
    float to_next = 0.0f, to_left = 0.0f;
    UNROLL
    for (int j = 0; j < M; ++j) {
      const float known = from_run<M>(value * reciprocal, j, index);
      value = row > j ? fma(-l[j], known, value) : value;
      to_next = fma(u[j], known, to_next);
      to_left = fma(v[j], known, to_left);
    }
    const bool exists = has_block(p.level, first + step);
    put(y_out, line_in(y, p.level, slot_of(p.level, run, step), exists, row), col,
        value * reciprocal);
    value = next - to_next;
    left -= to_left;
  }

  const Window x = open_window(x_out, p.batch, p.x, task.matrix, kRows);
  const Window reduced = open_window(reduced_out, p.batch, p.reduced, task.matrix, kRows);
  put(x_out, line_of(rows_of(x, p.level, first + p.level.length - 1), row), col, value);
  put(reduced_out, line_in(reduced, p.level, run - 1, run > 0, row), col, left);
}

template <int M>
METAL_FUNC void banded_backward(const device float* factor_in, const device float* y_in,
                                device float* x_out, const constant BandedBackwardArguments& p,
                                uint3 group, int index) {
  const Task task = take_task(p.batch, p.tasks, group, index, M);
  const int run = task.number / p.x.cols, col = task.number % p.x.cols, row = index % M;
  const int first = run * p.level.length;
  const Window factor = open_window(factor_in, p.batch, p.factor, task.matrix, kRows);
  const Window y = open_window(y_in, p.batch, p.y, task.matrix, kRows);
  const Window x = open_window(x_out, p.batch, p.x, task.matrix, kRows);

  // Every lane has all of the next block's solution, and one entry of the left separator's.
  const float left = get(line_of(rows_of(x, p.level, first - 1), row), col);
  float next[M];
  load_row<M>(next, flipped(rows_of(x, p.level, first + p.level.length - 1)), col);
  NO_UNROLL
  for (int step = steps_in(p.level) - 1; step >= 0; --step) {
    float l[M], u[M], v[M];
    const bool exists = has_block(p.level, first + step);
    float value = get(line_in(y, p.level, slot_of(p.level, run, step), exists, row), col);
    const float reciprocal = load_reciprocal(factor, p.level, run, step, row);
    load_row<M>(u, flipped(factor_part(factor, p.level, run, step, kNext)), row);
    load_row<M>(v, flipped(factor_part(factor, p.level, run, step, kLeft)), row);
    load_row<M>(l, flipped(factor_part(factor, p.level, run, step, kPivot)), row);
    float sum = 0.0f;
    UNROLL
    for (int j = 0; j < M; ++j) sum = fma(v[j], from_run<M>(left, j, index), sum);
    value -= dot_of<M>(u, next) + sum;
    UNROLL
    for (int j = M - 1; j >= 0; --j) {
      next[j] = from_run<M>(value * reciprocal, j, index);
      value = row < j ? fma(-l[j], next[j], value) : value;
    }
    put(x_out, line_of(rows_of(x, p.level, first + step), row), col, value * reciprocal);
  }
}

}  // namespace chol

KERNEL(banded_forward<{1, 2, 4, 8, 16}>, kSmallThreads, 0);
KERNEL(banded_backward<{1, 2, 4, 8, 16}>, kSmallThreads, 0);
