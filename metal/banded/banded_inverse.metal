// One level of Takahashi's recurrence for the blocks of Z = A^-1, backwards along each run from its
// two separators. With G = U L^-1 and H = V L^-1,
//   Z(t + 1, t) = -Z(t + 1, t + 1) G - Z(t + 1, left) H,
//   Z(left, t) = -Z(left, t + 1) G - Z(left, left) H,
//   Z(t, t) = L^-T L^-1 - G^T Z(t + 1, t) - H^T Z(left, t).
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

  float u[M], v[M];
  load_row<M>(u, inverse_block(z, p.level, first - 1, 0), row);
  write_staged<M>(staged_block<M, 5>(stage, index, 0), row, u);
  load_row<M>(u, inverse_block(z, p.level, first + p.level.length - 1, 0), row);
  write_staged<M>(staged_block<M, 5>(stage, index, 1), row, u);
  load_row<M>(u, top_rows(inverse_block(z, p.level, first - 1, 1), run + 1 < p.level.runs ? M : 0),
              row);
  write_staged<M>(staged_block<M, 5>(stage, index, 2), row, u);

  NO_UNROLL
  for (int step = steps_in(p.level) - 1; step >= 0; --step) {
    threadgroup float* z_left = staged_block<M, 5>(stage, index, 0, step);
    threadgroup float* z_next = staged_block<M, 5>(stage, index, 1, step);
    threadgroup float* z_between = staged_block<M, 5>(stage, index, 2, step);  // Z(left, t + 1)
    threadgroup float* g = staged_block<M, 5>(stage, index, 3, step);
    threadgroup float* h = staged_block<M, 5>(stage, index, 4, step);
    const int row = M > 4 ? unhoisted(index, step) % M : index % M;

    // The largest blocks lack the registers to wait for all three loads at once.
    float own[M];
    load_row<M>(own, factor_part(factor, p.level, run, step, kPivot), row);
    if (M <= 8) load_row<M>(u, factor_part(factor, p.level, run, step, kNext), row);
    load_row<M>(v, factor_part(factor, p.level, run, step, kLeft), row);
    const float reciprocal = load_reciprocal(factor, p.level, run, step, row);
    write_staged<M>(g, row, own);
    g[row * kGap + row] = reciprocal;
    run_barrier<M>();
    UNROLL
    for (int j = 0; j < M; ++j) own[j] = j == row ? 1.0f : 0.0f;
    divide_row<M>(own, g);
    write_staged<M>(h, row, own);
    run_barrier<M>();
    UNROLL
    for (int j = 0; j < M; ++j) own[j] = 0.0f;
    add_row_product<M>(own, h + row, kGap, h, m);
    run_barrier<M>();

    // Then `g` and `h` hold -G and -H. Each division works out L's addresses for itself.
    divide_row<M>(v, staged_block<M, 5>(stage, index, 3, step + 1));
    write_staged<M>(h, row, v);
    if (M > 8) load_row<M>(u, factor_part(factor, p.level, run, step, kNext), row);
    divide_row<M>(u, staged_block<M, 5>(stage, index, 3, step + 2));
    run_barrier<M>();
    write_staged<M>(g, row, u);
    run_barrier<M>();
    float to_next[M] = {}, to_left[M] = {};
    add_row_product<M>(to_next, z_between + row, kGap, h, m);
    add_row_product<M>(to_next, z_next + row, kGap, g, m);
    add_row_product<M>(to_left, z_left + row, kGap, h, m);
    add_row_product<M>(to_left, z_between + row * kGap, 1, g, m);
    store_row<M>(z_out, flipped(inverse_block(z, p.level, first + step, 1)), row, to_next);
    run_barrier<M>();
    write_staged<M>(z_next, row, to_next);
    write_staged<M>(z_between, row, to_left);
    run_barrier<M>();
    add_row_product<M>(own, h + row, kGap, z_between, m);
    add_row_product<M>(own, g + row, kGap, z_next, m);
    run_barrier<M>();

    write_staged<M>(g, row, own);
    run_barrier<M>();
    UNROLL
    for (int j = 0; j < M; ++j) own[j] = 0.5f * own[j] + 0.5f * g[j * kGap + row];
    write_staged<M>(z_next, row, own);
    store_row<M>(z_out, flipped(inverse_block(z, p.level, first + step, 0)), row, own);
    run_barrier<M>();
  }
  read_staged<M>(u, staged_block<M, 5>(stage, index, 2, steps_in(p.level)), row);
  store_row<M>(z_out, inverse_block(z, p.level, first - 1, 1), row, u);
}

}  // namespace chol

KERNEL(banded_inverse<1>, kSmallThreads, staged_floats(1, 5));
KERNEL(banded_inverse<2>, kSmallThreads, staged_floats(2, 5));
KERNEL(banded_inverse<4>, kSmallThreads, staged_floats(4, 5));
KERNEL(banded_inverse<8>, kSmallThreads, staged_floats(8, 5));
KERNEL(banded_inverse<16>, kSmallThreads, staged_floats(16, 5));
