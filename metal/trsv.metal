// One step of L x = b for a few vectors: b1 -= L10 x0 for all the rows not yet solved, and then
// L11 x1 = b1 for the first 224 of them. L is read once, so a vector costs O(n^2).
//
// A threadgroup owns 224 rows of one column of b1, and each of its lanes one row.
#pragma once

#include "grid.h"
#include "lanes.h"

namespace chol {

enum : int {
  kVectorSimdgroups = 7,  // as many padded blocks as fit 32 KB
  kVectorThreads = kVectorSimdgroups * kLanes,
};

struct TrsvArguments {
  Batch batch;
  View l;   // [L10 L11]
  View x0;  // the step before's result
  View b1;
  View x1;  // takes its place
  bool unit_diagonal;
};

// A block for each simdgroup, then two blocks' worth of solution, which take turns.
constant constexpr int kVectorBlockFloats = kVectorSimdgroups * kBlockFloats;
constant constexpr int kVectorFloats = kVectorBlockFloats + 2 * kBlock;

// This lane's row times the vector of which each lane has an entry. Four sums make a shorter chain.
METAL_FUNC float dot_across(const thread float* row, float entry) {
  float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
  UNROLL
  for (int j = 0; j < kBlock; ++j)
    sums[j % 4] = fma(row[j], simd_shuffle(entry, ushort(j)), sums[j % 4]);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

METAL_FUNC void trsv(const device float* l_in, const device float* b1, device float* x,
                     const constant TrsvArguments& p, uint3 group, threadgroup float* stage,
                     int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const int col = int(group.x) % p.x1.cols;
  const int group_top = int(group.x) / p.x1.cols * kVectorThreads;
  const int top = group_top + simdgroup * kBlock;
  const Window l = corner(open_input(l_in, x, p.batch, p.l, matrix), top, 0);
  const Window x0 = open_window(x, p.batch, p.x0, matrix);
  threadgroup float* block = stage + simdgroup * kBlockFloats;

  // Step s takes column block s. The first threadgroup goes on through L11, where each simdgroup
  // solves its diagonal block and hands the result to those below.
  const int known_steps = x0.rows / kBlock;
  const int steps = group_top == 0 ? pieces(l.cols, kBlock) : known_steps;
  const int own_step = known_steps + simdgroup;

  float value = get(line_of(open_input(b1, x, p.batch, p.b1, matrix), top + lane), col);
  float sum = 0.0f;
  float ahead[kBlock];
  fetch_block<kBlock>(ahead, l, lane);
  float x_ahead = get(line_of(x0, lane), col);
  NO_UNROLL
  for (int step = 0; step < steps; ++step) {
    threadgroup float* solved = stage + kVectorBlockFloats + step % 2 * kBlock;
    float row[kBlock];
    float known = x_ahead;
    if (step <= own_step) {
      stash_block<kBlock>(block, ahead, l, lane);
      if (step < min(own_step, steps - 1)) {
        fetch_block<kBlock>(ahead, corner(l, 0, (step + 1) * kBlock), lane);
        x_ahead = get(line_of(x0, (step + 1) * kBlock + lane), col);
      }
      simdgroup_barrier(mem_flags::mem_threadgroup);
      read_row<kBlock>(row, block + lane * kPitch);
    }
    if (step == own_step) {
      value = solve_vector<kBlock>(row, reciprocal_of(block[lane * kPitch + lane], p.unit_diagonal),
                                   value - sum, lane);
      sum = 0.0f;
      solved[lane] = value;
    }
    if (step >= known_steps) {
      threadgroup_barrier(mem_flags::mem_threadgroup);
      known = solved[lane];
    } else {
      simdgroup_barrier(mem_flags::mem_threadgroup);
    }
    if (step < own_step) sum += dot_across(row, known);
  }
  put(x, line_of(open_window(x, p.batch, p.x1, matrix), top + lane), col, value - sum);
}

}  // namespace chol

[[max_total_threads_per_threadgroup(chol::kVectorThreads)]] kernel void cholesky_trsv(
    const device float* l_in [[buffer(0)]], const device float* b1 [[buffer(1)]],
    device float* x [[buffer(2)]], const constant chol::TrsvArguments& p [[buffer(3)]],
    uint3 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  THREADGROUP_ARRAY(float, stage, chol::kVectorFloats);
  chol::trsv(l_in, b1, x, p, group, stage, int(simdgroup), int(lane));
}
