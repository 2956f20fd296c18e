// Finishes a large pivoted factor: if it has failed, F becomes NaN and the rank 0.
//
// Budget: 1 KB of threadgroup memory.
#pragma once

#include "pivot_blocks.h"

namespace chol {

struct PivotedFinishArguments {
  Batch batch;
  View candidates;
  View f;  // row-major
  BufferNumber pivots;
  BufferNumber rank;
};

METAL_FUNC void pivoted_finish(const device float* candidates, device float* f, device int* pivots,
                               device int* rank, const constant PivotedFinishArguments& p,
                               uint3 group, threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const Window offers = open_window(candidates, p.batch, p.candidates, matrix);
  if (!is_spoiled(best_of_blocks(offers, stage, simdgroup, lane), limit_of(offers))) return;
  clear_result(f, open_window(f, p.batch, p.f, matrix), pivots, rank, NAN, matrix, int(group.x),
               simdgroup, lane);
}

}  // namespace chol

[[max_total_threads_per_threadgroup(chol::kTileThreads)]] kernel void cholesky_pivoted_finish(
    const device float* candidates [[buffer(0)]], device float* f [[buffer(1)]],
    device int* pivots [[buffer(2)]], device int* rank [[buffer(3)]],
    const constant chol::PivotedFinishArguments& p [[buffer(4)]],
    uint3 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  THREADGROUP_ARRAY(float, stage, chol::kCandidateFloats);
  chol::pivoted_finish(candidates, f, pivots, rank, p, group, stage, int(simdgroup), int(lane));
}
