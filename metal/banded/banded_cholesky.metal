// One level of a block tridiagonal Cholesky factorization. Along a run, S is the current block on
// the diagonal and C the left separator's coupling to it:
//   L L^T = S,   U = A(t + 1, t) L^-T,   V = C L^-T,
//   S' = A(t + 1, t + 1) - U U^T,   C' = -V U^T,   E' = E - V V^T.
// The run leaves [E C; . S], its share of the matrix between its two separators. A pivot that fails
// turns all of that into NaN, and so the last level's pivots too.
//
// Budget: 11 KB of threadgroup memory.

#include "banded/run.h"

namespace chol {

struct BandedCholeskyArguments {
  Batch batch;
  Tasks tasks;
  Level level;
  Symmetric a;
  View factor;
  View reduced;  // 2 m rows for each run
};

// A row of block t on the diagonal. The identity stands in for rows that the matrix lacks.
template <int M>
METAL_FUNC void load_diagonal(thread float* values, Window diagonal, Window addend,
                              const constant BandedCholeskyArguments& p, int t, int row) {
  const int rows = variables_in(p.level, t);
  load_row<M>(values, member(as_lower(diagonal), p.a.diagonal, t, rows), row);
  if (p.level.spacing > 1) {
    float more[M];
    load_row<M>(more, member(as_lower(addend), p.a.addend, t, rows), row);
    UNROLL
    for (int j = 0; j < M; ++j) values[j] += more[j];
  }
  UNROLL
  for (int j = 0; j < M; ++j) values[j] = row >= rows && j == row ? 1.0f : values[j];
}

template <int M>
METAL_FUNC void banded_cholesky(const device float* diagonal_in, const device float* addend_in,
                                const device float* below_in, device float* factor_out,
                                device float* reduced_out,
                                const constant BandedCholeskyArguments& p, uint3 group,
                                threadgroup float* stage, int index) {
  const Task task = take_task(p.batch, p.tasks, group, index, M);
  const int run = task.number, row = index % M, first = run * p.level.length;
  const Window diagonal = open_window(diagonal_in, p.batch, p.a.diagonal.view, task.matrix);
  const Window addend = open_window(addend_in, p.batch, p.a.addend.view, task.matrix);
  const Window below = open_window(below_in, p.batch, p.a.below.view, task.matrix);
  const Window factor = open_window(factor_out, p.batch, p.factor, task.matrix, kRows);
  threadgroup float* staged_u = stage + index / M * run_floats(M, 2);
  threadgroup float* staged_v = staged_u + M * staged_pitch(M);

  float s[M], c[M], e[M] = {};
  load_diagonal<M>(s, diagonal, addend, p, first, row);
  load_row<M>(c, flipped(below_block(below, p.a, p.level, first - 1)), row);
  NO_UNROLL
  for (int step = 0; step < steps_in(p.level); ++step) {
    // Small blocks have the registers to wait for both loads at once.
    float u[M], next[M], other[M];
    load_row<M>(u, below_block(below, p.a, p.level, first + step), row);
    if (M <= 4) load_diagonal<M>(next, diagonal, addend, p, first + step + 1, row);

    float reciprocal = 1.0f;
    UNROLL
    for (int j = 0; j < M; ++j) {
      staged_v[j * staged_pitch(M) + row] = s[j];
      run_barrier<M>();
      read_staged<M>(other, staged_v, j);
      const bool is_sound = other[j] >= kLeastPivot && other[j] < INFINITY;
      const float scale = is_sound ? precise::rsqrt(other[j]) : NAN;
      reciprocal = row == j ? scale : reciprocal;
      s[j] *= scale;
      u[j] *= scale;
      c[j] *= scale;
      UNROLL
      for (int k = j + 1; k < M; ++k) {
        const float l = other[k] * scale;
        s[k] = fma(-s[j], l, s[k]);
        u[k] = fma(-u[j], l, u[k]);
        c[k] = fma(-c[j], l, c[k]);
      }
    }
    store_parts<M>(factor_out, factor, p.level, run, step, row, s, u, c, reciprocal);
    run_barrier<M>();
    write_staged<M>(staged_u, row, u);
    write_staged<M>(staged_v, row, c);
    run_barrier<M>();

    if (M > 4) load_diagonal<M>(next, diagonal, addend, p, first + step + 1, row);
    UNROLL
    for (int j = 0; j < M; ++j) {
      read_staged<M>(other, staged_v, j);
      e[j] -= dot_of<M>(c, other);
    }
    float coupling[M];
    UNROLL
    for (int j = 0; j < M; ++j) {
      read_staged<M>(other, staged_u, j);
      s[j] = next[j] - dot_of<M>(u, other);
      coupling[j] = -dot_of<M>(c, other);
    }
    UNROLL
    for (int j = 0; j < M; ++j) c[j] = coupling[j];
    run_barrier<M>();
  }

  const int m = p.level.size;
  const Window reduced = open_window(reduced_out, p.batch, p.reduced, task.matrix, kRows);
  store_row<M>(reduced_out, part_of(reduced, 2 * m * run, 0, m, m), row, e);
  store_row<M>(reduced_out, part_of(reduced, 2 * m * run, m, m, m), row, c);
  store_row<M>(reduced_out, part_of(reduced, 2 * m * run + m, m, m, m), row, s);
}

}  // namespace chol

KERNEL(banded_cholesky<1>, kSmallThreads, staged_floats(1, 2));
KERNEL(banded_cholesky<2>, kSmallThreads, staged_floats(2, 2));
KERNEL(banded_cholesky<4>, kSmallThreads, staged_floats(4, 2));
KERNEL(banded_cholesky<8>, kSmallThreads, staged_floats(8, 2));
KERNEL(banded_cholesky<16>, kSmallThreads, staged_floats(16, 2));
