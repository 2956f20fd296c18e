// One level of Takahashi's recurrence for the blocks of Z = A^-1, backwards along each run from its
// two separators:
//   Z(t + 1, t) L = -Z(t + 1, t + 1) U - Z(t + 1, left) V,
//   Z(left, t) L = -Z(left, t + 1) U - Z(left, left) V,
//   Z(t, t) L = L^-T - Z(t, t + 1) U - Z(t, left) V.
// Each division comes last. Products with U L^-1 and V L^-1 would have errors in directions that L
// does not damp, and these would compound from level to level.
//
// The result has [Z(t, t) Z(t, t + 1)] for each block, where t + 1 is its neighbour in the last
// level that has run. So each level replaces the second half of its separators' rows.
//
// Budget: 26 KB of threadgroup memory.

#include "banded/run.h"

namespace chol {

struct BandedInverseArguments {
  Batch batch;
  Tasks tasks;
  Level level;
  View factor;
  View z;
};

// -x L^-1, where the staged L has reciprocals on its diagonal.
template <int M>
METAL_FUNC void divide_row(thread float* x, const threadgroup float* l) {
  UNROLL
  for (int j = M - 1; j >= 0; --j) {
    float other[M];
    read_staged<M>(other, l, j);
    x[j] *= -other[j];
    UNROLL
    for (int k = 0; k < j; ++k) x[k] = fma(x[j], other[k], x[k]);
  }
}

// Minus column `col` of L^-1, for the same staged L.
template <int M>
METAL_FUNC void invert_column(thread float* x, const threadgroup float* l, int col) {
  UNROLL
  for (int j = 0; j < M; ++j) {
    float other[M];
    read_staged<M>(other, l, j);
    float sum = j == col ? 1.0f : 0.0f;
    UNROLL
    for (int k = 0; k < j; ++k) sum = fma(x[k], other[k], sum);
    x[j] = -sum * other[j];
  }
}

// Z(t, t) or, with a `side` of 1, Z(t, t + 1).
METAL_FUNC Window inverse_block(Window z, const constant Level& level, int t, int side) {
  const int m = level.size;
  return part_of(z, variable_of(level, t), side * m, has_block(level, t) ? m : 0, m);
}

template <int M>
METAL_FUNC void banded_inverse(const device float* factor_in, device float* z_out,
                               const constant BandedInverseArguments& p, uint3 group,
                               threadgroup float* stage, int index) {
  constexpr int kGap = staged_pitch(M);
  const Task task = take_task(p.batch, p.tasks, group, index, M);
  const int run = task.number, row = index % M, first = run * p.level.length, m = p.level.size;
  const Window factor = open_window(factor_in, p.batch, p.factor, task.matrix, kRows);
  const Window z = open_window(z_out, p.batch, p.z, task.matrix, kRows);

  float own[M], on_left[M];
  load_row<M>(on_left, inverse_block(z, p.level, first - 1, 0), row);
  load_row<M>(own, inverse_block(z, p.level, first + p.level.length - 1, 0), row);
  write_staged<M>(staged_block<M, 5>(stage, index, 0), row, own);
  const int rows_between = run + 1 < p.level.runs ? M : 0;
  load_row<M>(own, top_rows(inverse_block(z, p.level, first - 1, 1), rows_between), row);
  write_staged<M>(staged_block<M, 5>(stage, index, 1), row, own);

  NO_UNROLL
  for (int step = steps_in(p.level) - 1; step >= 0; --step) {
    threadgroup float* z_next = staged_block<M, 5>(stage, index, 0, step);
    threadgroup float* z_between = staged_block<M, 5>(stage, index, 1, step);  // Z(left, t + 1)
    threadgroup float* u = staged_block<M, 5>(stage, index, 2, step);
    threadgroup float* v = staged_block<M, 5>(stage, index, 3, step);
    threadgroup float* l = staged_block<M, 5>(stage, index, 4, step);
    const int row = M > 4 ? unhoisted(index, step) % M : index % M;

    float to_next[M], to_left[M];
    load_row<M>(own, factor_part(factor, p.level, run, step, kPivot), row);
    load_row<M>(to_next, factor_part(factor, p.level, run, step, kNext), row);
    load_row<M>(to_left, factor_part(factor, p.level, run, step, kLeft), row);
    const float reciprocal = load_reciprocal(factor, p.level, run, step, row);
    write_staged<M>(l, row, own);
    write_staged<M>(u, row, to_next);
    write_staged<M>(v, row, to_left);
    l[row * kGap + row] = reciprocal;
    run_barrier<M>();

    // Z(t + 1, t + 1) gives its place to Z(left, left), which large blocks lack the registers to
    // keep.
    UNROLL
    for (int j = 0; j < M; ++j) to_next[j] = to_left[j] = 0.0f;
    add_row_product<M>(to_next, z_between + row, kGap, v, m);
    add_row_product<M>(to_next, z_next + row * kGap, 1, u, m);
    if (M > 8) load_row<M>(on_left, inverse_block(z, p.level, first - 1 + (step >> 16), 0), row);
    write_staged<M>(z_next, row, on_left);
    add_row_product<M>(to_left, z_next + row * kGap, 1, v, m);
    add_row_product<M>(to_left, z_between + row * kGap, 1, u, m);
    run_barrier<M>();

    // Each substitution works out L's addresses for itself.
    divide_row<M>(to_left, l);
    write_staged<M>(z_between, row, to_left);
    divide_row<M>(to_next, staged_block<M, 5>(stage, index, 4, step + 1));
    write_staged<M>(z_next, row, to_next);
    store_row<M>(z_out, flipped(inverse_block(z, p.level, first + step, 1)), row, to_next);
    run_barrier<M>();
    invert_column<M>(own, staged_block<M, 5>(stage, index, 4, step + 2), row);
    add_row_product<M>(own, z_between + row, kGap, v, m);
    add_row_product<M>(own, z_next + row, kGap, u, m);
    run_barrier<M>();
    divide_row<M>(own, staged_block<M, 5>(stage, index, 4, step + 3));

    write_staged<M>(u, row, own);
    run_barrier<M>();
    UNROLL
    for (int j = 0; j < M; ++j) own[j] = 0.5f * own[j] + 0.5f * u[j * kGap + row];
    write_staged<M>(z_next, row, own);
    store_row<M>(z_out, flipped(inverse_block(z, p.level, first + step, 0)), row, own);
    run_barrier<M>();
  }
  read_staged<M>(own, staged_block<M, 5>(stage, index, 1, steps_in(p.level)), row);
  store_row<M>(z_out, inverse_block(z, p.level, first - 1, 1), row, own);
}

}  // namespace chol

KERNEL(banded_inverse<1>, kSmallThreads, staged_floats(1, 5));
KERNEL(banded_inverse<2>, kSmallThreads, staged_floats(2, 5));
KERNEL(banded_inverse<4>, kSmallThreads, staged_floats(4, 5));
KERNEL(banded_inverse<8>, kSmallThreads, staged_floats(8, 5));
KERNEL(banded_inverse<16>, kSmallThreads, staged_floats(16, 5));
