// Finishes a large pivoted factor: if it has failed, F becomes NaN and the rank 0.
//
// Budget: 1 KB of threadgroup memory.

#include "pivoted/pivot_blocks.h"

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

KERNEL(pivoted_finish, kTileThreads, kCandidateFloats);
