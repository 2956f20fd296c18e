// Solves with a small factor in threadgroup memory, for a vector in each lane's registers.
#pragma once

#include "common/lanes.h"

namespace chol {

// By the N lanes of a seat. A row's padding starts with its diagonal entry's reciprocal, which is
// zero past the matrix's end. A barrier must follow.
template <int N>
METAL_FUNC void stage_factor(threadgroup float* block, Window l, int row) {
  load_block<N>(block, l, row);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  threadgroup float* mine = block + row * (N + kPadding);
  mine[N] = row < l.rows ? reciprocal_of(mine[row], false) : 0.0f;
}

// x = L^-T x.
template <int N>
METAL_FUNC void substitute_upwards(thread float* x, const threadgroup float* block) {
  UNROLL
  for (int i = N - 1; i >= 0; --i) {
    float row[N];
    read_row<N>(row, block + i * (N + kPadding));
    x[i] *= block[i * (N + kPadding) + N];
    UNROLL
    for (int k = 0; k < i; ++k) x[k] = fma(-row[k], x[i], x[k]);
  }
}

// Lane j has column j of a matrix in `x`, and gets row j. `block` is overwritten, but for its
// padding.
template <int N>
METAL_FUNC void transpose_across(thread float* row, const thread float* x, threadgroup float* block,
                                 int j) {
  simdgroup_barrier(mem_flags::mem_threadgroup);
  write_row<N>(block + j * (N + kPadding), x);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  UNROLL
  for (int i = 0; i < N; ++i) row[i] = block[i * (N + kPadding) + j];
}

}  // namespace chol
