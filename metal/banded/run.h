// A run of blocks of up to M rows belongs to M lanes, with a row or a column of each block for each
// lane. A simdgroup's runs all take the same steps, so its barriers and shuffles are uniform.
#pragma once

#include "banded/level.h"
#include "common/lanes.h"

namespace chol {

METAL_FUNC constexpr int staged_pitch(int m) {
  return m > 4 ? m + kPadding : m;
}

// A run's threadgroup memory for so many blocks. The remainder keeps runs in different banks.
METAL_FUNC constexpr int run_floats(int m, int blocks) {
  return blocks * m * staged_pitch(m) + (m < 4 ? m : 4);
}

METAL_FUNC constexpr int staged_floats(int m, int blocks) {
  return kSmallThreads / m * run_floats(m, blocks);
}

// One of a run's Count staged blocks. It depends on the step for the reason that `unhoisted` gives.
template <int M, int Count>
METAL_FUNC threadgroup float* staged_block(threadgroup float* stage, int index, int which,
                                           int step = 0) {
  const int run = index / M + (M > 4 ? step >> 16 : 0);
  return stage + run * run_floats(M, Count) + which * M * staged_pitch(M);
}

template <int M>
METAL_FUNC void run_barrier() {
  if (M > 1) simdgroup_barrier(mem_flags::mem_threadgroup);
}

// The value of the run's lane number `row`, a constant.
template <int M>
METAL_FUNC float from_run(float value, int row, int index) {
  if (M == 1) return value;
  if (M > 2) return from_row<M>(value, row, index % kLanes);
  const float other = simd_shuffle_xor(value, ushort(1));
  return index % 2 == row ? value : other;
}

template <int M>
METAL_FUNC void read_staged(thread float* values, const threadgroup float* block, int row) {
  if (M >= 4) read_row<M>(values, block + row * staged_pitch(M));
  UNROLL
  for (int j = 0; j < M % 4; ++j) values[j] = block[row * M + j];
}

template <int M>
METAL_FUNC void write_staged(threadgroup float* block, int row, const thread float* values) {
  if (M >= 4) write_row<M>(block + row * staged_pitch(M), values);
  UNROLL
  for (int j = 0; j < M % 4; ++j) block[row * M + j] = values[j];
}

// Masked loads all go out together, but their addresses take registers that a Crowded kernel lacks.
template <int M, bool Crowded = (M > 8)>
METAL_FUNC void load_row(thread float* values, Window w, int row) {
  if (Crowded) return get_run<M, 2>(values, line_of(w, row));
  get_each<M, 2>(values, line_of(w, row));
}

// For a full or a lower window. Unlike put_run, this leaves what lies above a triangle unwritten.
template <int M>
METAL_FUNC void store_row(device float* out, Window w, int row, const thread float* values) {
  const Line line = line_of(w, row);
  device float* at = out + line.offset;
  UNROLL
  for (int j = 0; j < M; ++j) {
    const float value = values[j];
    if (j >= line.last) continue;
    *at = value;
    at += line.stride;
  }
}

template <int M>
METAL_FUNC float dot_of(const thread float* a, const thread float* b) {
  float sum = 0.0f;
  UNROLL
  for (int j = M - 1; j >= 0; --j) sum = fma(a[j], b[j], sum);
  return sum;
}

// sums += a row of `size` entries times the staged block `b`. The row is staged too, with its
// entries `gap` apart, so that for large blocks this can be a true loop.
template <int M>
METAL_FUNC void add_row_product(thread float* sums, const threadgroup float* a, int gap,
                                const threadgroup float* b, int size) {
  constexpr int kTermsAtOnce = M <= 4 ? M : 1;
  NO_UNROLL
  for (int last = (M <= 4 ? M : size) - 1; last >= 0; last -= kTermsAtOnce) {
    UNROLL
    for (int k = 0; k < kTermsAtOnce; ++k) {
      float other[M];
      read_staged<M>(other, b, last - k);
      UNROLL
      for (int j = 0; j < M; ++j) sums[j] = fma(a[(last - k) * gap], other[j], sums[j]);
    }
  }
}

// One row of each part of an eliminated block.
template <int M>
METAL_FUNC void store_parts(device float* out, Window factor, const constant Level& level, int run,
                            int step, int row, const thread float* l, const thread float* u,
                            const thread float* v, float reciprocal) {
  store_row<M>(out, factor_part(factor, level, run, step, kPivot), row, l);
  store_row<M>(out, factor_part(factor, level, run, step, kNext), row, u);
  store_row<M>(out, factor_part(factor, level, run, step, kLeft), row, v);
  store_row<1>(out, factor_part(factor, level, run, step, kReciprocals), row, &reciprocal);
}

// One for a row that the block lacks.
METAL_FUNC float load_reciprocal(Window factor, const constant Level& level, int run, int step,
                                 int row) {
  const Line line = line_of(factor_part(factor, level, run, step, kReciprocals), row);
  return holds(line, 0) ? get(line, 0) : 1.0f;
}

}  // namespace chol
