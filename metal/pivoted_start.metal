// Starts a large pivoted factor: a result of rank 0, A's diagonal, and each block's candidate for
// the first pivot.
//
// Budget: 0 KB of threadgroup memory.
#pragma once

#include "pivot_blocks.h"

namespace chol {

struct PivotedStartArguments {
  Batch batch;
  View a;
  View f;  // row-major
  BufferNumber pivots;
  BufferNumber rank;
  View diagonal;
  View candidates;
  float tolerance;  // negative for the default
};

METAL_FUNC void pivoted_start(const device float* a, device float* f, device int* pivots,
                              device int* rank, device float* diagonals, device float* candidates,
                              const constant PivotedStartArguments& p, uint3 group, int simdgroup,
                              int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const int block = int(group.x);
  clear_result(f, open_window(f, p.batch, p.f, matrix), pivots, rank, 0.0f, matrix, block,
               simdgroup, lane);
  if (simdgroup != 0) return;

  const int row = block * kBlock + lane;
  const Diagonal diagonal = diagonal_of(open_window(a, p.batch, p.a, matrix), row);
  const Line kept = line_of(open_window(diagonals, p.batch, p.diagonal, matrix), row);
  put(diagonals, kept, 0, diagonal.entry);
  put(diagonals, kept, 1, diagonal.squares);
  put_candidate(candidates, open_window(candidates, p.batch, p.candidates, matrix), block,
                candidate_of(diagonal, row, p.tolerance, p.f.rows), 0.0f, lane);
}

}  // namespace chol

[[max_total_threads_per_threadgroup(chol::kTileThreads)]] kernel void cholesky_pivoted_start(
    const device float* a [[buffer(0)]], device float* f [[buffer(1)]],
    device int* pivots [[buffer(2)]], device int* rank [[buffer(3)]],
    device float* diagonal [[buffer(4)]], device float* candidates [[buffer(5)]],
    const constant chol::PivotedStartArguments& p [[buffer(6)]],
    uint3 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  chol::pivoted_start(a, f, pivots, rank, diagonal, candidates, p, group, int(simdgroup),
                      int(lane));
}
