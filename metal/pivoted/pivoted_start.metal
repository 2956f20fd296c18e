// Starts a large pivoted factor: a result of rank 0, A's diagonal, and each block's candidate for
// the first pivot.
//
// Budget: 0 KB of threadgroup memory.

#include "pivoted/pivot_blocks.h"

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
                candidate_of(diagonal, row, p.tolerance, INFINITY, p.f.rows), 0.0f, lane);
}

}  // namespace chol

KERNEL(pivoted_start, kTileThreads, 0);
