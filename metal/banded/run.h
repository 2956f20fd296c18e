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
  if (M >= 4) return read_row<M>(values, block + row * staged_pitch(M));
  UNROLL
  for (int j = 0; j < M; ++j) values[j] = block[row * M + j];
}

template <int M>
METAL_FUNC void write_staged(threadgroup float* block, int row, const thread float* values) {
  if (M >= 4) return write_row<M>(block + row * staged_pitch(M), values);
  UNROLL
  for (int j = 0; j < M; ++j) block[row * M + j] = values[j];
}

template <int M>
METAL_FUNC void load_row(thread float* values, Window w, int row) {
  get_each<M, 2>(values, line_of(w, row));
}

// Unlike put_run, this leaves what lies outside a triangle unwritten.
template <int M>
METAL_FUNC void store_row(device float* out, Window w, int row, const thread float* values) {
  const Line line = line_of(w, row);
  device float* at = out + line.offset;
  UNROLL
  for (int j = 0; j < M; ++j, at += line.stride) {
    if (holds(line, j)) *at = values[j];
  }
}

template <int M>
METAL_FUNC float dot_of(const thread float* a, const thread float* b) {
  float sum = 0.0f;
  UNROLL
  for (int j = M - 1; j >= 0; --j) sum = fma(a[j], b[j], sum);
  return sum;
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
