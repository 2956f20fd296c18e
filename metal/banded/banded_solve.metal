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

METAL_FUNC Line line_of_y(Window y, const constant Level& level, int run, int step, int row) {
  const bool exists = has_block(level, run * level.length + step);
  return line_in(y, level, slot_of(level, run, step), exists, row);
}

METAL_FUNC float right_hand_side(Window b, Window addend, const constant Level& level, int t,
                                 int row, int col) {
  return get(line_of(rows_of(b, level, t), row), col) +
         get(line_in(addend, level, t, has_block(level, t), row), col);
}

// A step of small blocks is little but a wait for its loads, so several steps load together.
METAL_FUNC constexpr int steps_at_once(int m) {
  return m == 1 ? 4 : m <= 4 ? 2 : 1;
}

// What a lane needs for a step: its row or its column of each part, and one right-hand side.
template <int M>
struct Step {
  float l[M], u[M], v[M];
  float reciprocal;
  float given;
};

template <int M, bool Transposed>
METAL_FUNC void load_part(thread float* values, Window part, int row) {
  if (Transposed) part = flipped(part);
  load_row<M, /*Crowded=*/false>(values, part, row);
}

template <int M, bool Transposed>
METAL_FUNC void load_step(thread Step<M>& s, Window factor, const constant Level& level, int run,
                          int step, int row) {
  load_part<M, Transposed>(s.l, factor_part(factor, level, run, step, kPivot), row);
  load_part<M, Transposed>(s.u, factor_part(factor, level, run, step, kNext), row);
  load_part<M, Transposed>(s.v, factor_part(factor, level, run, step, kLeft), row);
  s.reciprocal = load_reciprocal(factor, level, run, step, row);
}

template <int M>
METAL_FUNC void banded_forward(const device float* factor_in, const device float* b_in,
                               const device float* addend_in, device float* x_out,
                               device float* y_out, device float* reduced_out,
                               const constant BandedForwardArguments& p, uint3 group, int index) {
  constexpr int kSteps = steps_at_once(M);
  const Task task = take_task(p.batch, p.tasks, group, index, M);
  const int run = task.number / p.x.cols, col = task.number % p.x.cols, row = index % M;
  const int first = run * p.level.length, steps = steps_in(p.level);
  const Window factor = open_window(factor_in, p.batch, p.factor, task.matrix, kRows);
  const Window b = open_input(b_in, x_out, p.batch, p.b, task.matrix);
  const Window addend = open_window(addend_in, p.batch, p.addend, task.matrix, kRows);
  const Window y = open_window(y_out, p.batch, p.y, task.matrix, kRows);

  float value = right_hand_side(b, addend, p.level, first, row, col);
  float left = 0.0f;
  NO_UNROLL
  for (int begin = 0; begin < steps; begin += kSteps) {
    Step<M> loaded[kSteps];
    UNROLL
    for (int i = 0; i < kSteps; ++i) {
      const int step = min(begin + i, steps - 1);
      load_step<M, false>(loaded[i], factor, p.level, run, step, row);
      loaded[i].given = right_hand_side(b, addend, p.level, first + step + 1, row, col);
    }
    UNROLL
    for (int i = 0; i < kSteps; ++i) {
      const int step = begin + i;
      if (step >= steps) continue;
      const thread Step<M>& s = loaded[i];
      float to_next = 0.0f, to_left = 0.0f;
      UNROLL
      for (int j = 0; j < M; ++j) {
        const float known = from_run<M>(value * s.reciprocal, j, index);
        value = row > j ? fma(-s.l[j], known, value) : value;
        to_next = fma(s.u[j], known, to_next);
        to_left = fma(s.v[j], known, to_left);
      }
      put(y_out, line_of_y(y, p.level, run, step, row), col, value * s.reciprocal);
      value = s.given - to_next;
      left -= to_left;
    }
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
  constexpr int kSteps = steps_at_once(M);
  const Task task = take_task(p.batch, p.tasks, group, index, M);
  const int run = task.number / p.x.cols, col = task.number % p.x.cols, row = index % M;
  const int first = run * p.level.length, steps = steps_in(p.level);
  const Window factor = open_window(factor_in, p.batch, p.factor, task.matrix, kRows);
  const Window y = open_window(y_in, p.batch, p.y, task.matrix, kRows);
  const Window x = open_window(x_out, p.batch, p.x, task.matrix, kRows);

  // Every lane has all of the next block's solution, and one entry of the left separator's.
  const float left = get(line_of(rows_of(x, p.level, first - 1), row), col);
  float next[M];
  load_row<M>(next, flipped(rows_of(x, p.level, first + p.level.length - 1)), col);
  NO_UNROLL
  for (int begin = (steps - 1) / kSteps * kSteps; begin >= 0; begin -= kSteps) {
    Step<M> loaded[kSteps];
    UNROLL
    for (int i = 0; i < kSteps; ++i) {
      const int step = min(begin + i, steps - 1);
      load_step<M, true>(loaded[i], factor, p.level, run, step, row);
      loaded[i].given = get(line_of_y(y, p.level, run, step, row), col);
    }
    float solved[4] = {};
    UNROLL
    for (int i = kSteps - 1; i >= 0; --i) {
      if (begin + i >= steps) continue;
      const thread Step<M>& s = loaded[i];
      float sum = 0.0f;
      UNROLL
      for (int j = 0; j < M; ++j) sum = fma(s.v[j], from_run<M>(left, j, index), sum);
      float value = s.given - (dot_of<M>(s.u, next) + sum);
      UNROLL
      for (int j = M - 1; j >= 0; --j) {
        next[j] = from_run<M>(value * s.reciprocal, j, index);
        value = row < j ? fma(-s.l[j], next[j], value) : value;
      }
      solved[i] = value * s.reciprocal;
    }

    // Neighbouring lanes write far apart, so a vector's four neighbours had better go as one.
    const long at = x.offset + first + begin;
    if (kSteps == 4 && p.level.spacing == 1 && x.cols == 1 && x.is_aligned && at % 4 == 0 &&
        begin + 4 <= min(steps, x.rows - first)) {
      *reinterpret_cast<device float4*>(x_out + at) = four_of(solved);
      continue;
    }
    UNROLL
    for (int i = 0; i < kSteps; ++i) {
      if (begin + i >= steps) continue;
      put(x_out, line_of(rows_of(x, p.level, first + begin + i), row), col, solved[i]);
    }
  }
}

}  // namespace chol

KERNEL(banded_forward<{1, 2, 4, 8, 16}>, kSmallThreads, 0);
KERNEL(banded_backward<{1, 2, 4, 8, 16}>, kSmallThreads, 0);
