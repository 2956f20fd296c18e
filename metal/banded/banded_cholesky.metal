// One level of a block tridiagonal Cholesky factorization. Along a run, S is the current block on
// the diagonal and C the left separator's coupling to it:
//   L L^T = S,   U = A(t + 1, t) L^-T,   V = C L^-T,
//   S' = A(t + 1, t + 1) - U U^T,   C' = -V U^T,   E' = E - V V^T.
// The run leaves [E C; . S], its share of the matrix between its two separators. A pivot that fails
// turns all of that into NaN, and so the last level's pivots too.
//
// Budget: 16 KB of threadgroup memory.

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
  float given[M], more[M] = {};
  load_row<M>(given, member(as_lower(diagonal), p.a.diagonal, t, rows), row);
  if (p.level.spacing > 1) load_row<M>(more, member(as_lower(addend), p.a.addend, t, rows), row);
  UNROLL
  for (int j = 0; j < M; ++j) values[j] = given[j] + more[j] + float(row >= rows) * float(j == row);
}

template <int M>
METAL_FUNC void banded_cholesky(const device float* diagonal_in, const device float* addend_in,
                                const device float* below_in, device float* factor_out,
                                device float* reduced_out,
                                const constant BandedCholeskyArguments& p, uint3 group,
                                threadgroup float* stage, int index) {
  constexpr int kGap = staged_pitch(M);
  const Task task = take_task(p.batch, p.tasks, group, index, M);
  const int run = task.number, row = index % M, first = run * p.level.length, m = p.level.size;
  const Window diagonal = open_window(diagonal_in, p.batch, p.a.diagonal.view, task.matrix);
  const Window addend = open_window(addend_in, p.batch, p.a.addend.view, task.matrix);
  const Window below = open_window(below_in, p.batch, p.a.below.view, task.matrix);
  const Window factor = open_window(factor_out, p.batch, p.factor, task.matrix, kRows);

  const float zeros[M] = {};
  float s[M], c[M];
  write_staged<M>(staged_block<M, 3>(stage, index, 2), row, zeros);
  load_diagonal<M>(s, diagonal, addend, p, first, row);
  load_row<M>(c, flipped(below_block(below, p.a, p.level, first - 1)), row);
  NO_UNROLL
  for (int step = 0; step < steps_in(p.level); ++step) {
    // U^T, V^T and -E. Each column of S passes through the row of U^T that it is about to give.
    threadgroup float* ut = staged_block<M, 3>(stage, index, 0, step);
    threadgroup float* vt = staged_block<M, 3>(stage, index, 1, step);
    threadgroup float* e = staged_block<M, 3>(stage, index, 2, step);
    const int row = M > 4 ? unhoisted(index, step) % M : index % M;

    // Small blocks have the registers to wait for both loads at once.
    float u[M], next[M];
    load_row<M>(u, below_block(below, p.a, p.level, first + step), row);
    if (M <= 4) load_diagonal<M>(next, diagonal, addend, p, first + step + 1, row);

    float reciprocal = 1.0f;
    UNROLL
    for (int j = 0; j < M; ++j) {
      ut[j * kGap + row] = s[j];
      run_barrier<M>();
      const float pivot = ut[j * kGap + j];
      const float scale = pivot >= kLeastPivot && pivot < INFINITY ? precise::rsqrt(pivot) : NAN;
      reciprocal = row == j ? scale : reciprocal;
      s[j] *= scale;
      u[j] *= scale;
      vt[j * kGap + row] = c[j] *= scale;
      float four[4];
      UNROLL
      for (int k = j + 1; k < M; ++k) {
        if (M >= 4 && (k == j + 1 || k % 4 == 0)) read_row<4>(four, ut + j * kGap + k / 4 * 4);
        const float l = (M >= 4 ? four[k % 4] : ut[j * kGap + k]) * scale;
        s[k] = fma(-s[j], l, s[k]);
        u[k] = fma(-u[j], l, u[k]);
        c[k] = fma(-c[j], l, c[k]);
      }
      run_barrier<M>();
      ut[j * kGap + row] = u[j];
    }
    store_parts<M>(factor_out, factor, p.level, run, step, row, s, u, c, reciprocal);
    run_barrier<M>();

    read_staged<M>(s, e, row);
    add_row_product<M>(s, vt + row, kGap, vt, m);
    write_staged<M>(e, row, s);
    UNROLL
    for (int j = 0; j < M; ++j) s[j] = c[j] = 0.0f;
    add_row_product<M>(s, ut + row, kGap, ut, m);
    if (M > 4) load_diagonal<M>(next, diagonal, addend, p, first + step + 1, row);
    UNROLL
    for (int j = 0; j < M; ++j) s[j] = next[j] - s[j];
    add_row_product<M>(c, vt + row, kGap, ut, m);
    UNROLL
    for (int j = 0; j < M; ++j) c[j] = -c[j];
    run_barrier<M>();
  }

  const Window reduced = open_window(reduced_out, p.batch, p.reduced, task.matrix, kRows);
  store_row<M>(reduced_out, part_of(reduced, 2 * m * run, m, m, m), row, c);
  store_row<M>(reduced_out, part_of(reduced, 2 * m * run + m, m, m, m), row, s);
  read_staged<M>(s, staged_block<M, 3>(stage, index, 2, steps_in(p.level)), row);
  UNROLL
  for (int j = 0; j < M; ++j) s[j] = -s[j];
  store_row<M>(reduced_out, part_of(reduced, 2 * m * run, 0, m, m), row, s);
}

}  // namespace chol

KERNEL(banded_cholesky<1>, kSmallThreads, staged_floats(1, 3));
KERNEL(banded_cholesky<2>, kSmallThreads, staged_floats(2, 3));
KERNEL(banded_cholesky<4>, kSmallThreads, staged_floats(4, 3));
KERNEL(banded_cholesky<8>, kSmallThreads, staged_floats(8, 3));
KERNEL(banded_cholesky<16>, kSmallThreads, staged_floats(16, 3));
