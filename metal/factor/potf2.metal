// L00 L00^T = A00 for the first diagonal tile of a strip.
//
// One threadgroup takes
// each matrix, and two of its simdgroups run the pivots.
//
// Budget: 14 KB of threadgroup memory.

#include "factor/diagonal.h"

namespace chol {

struct Potf2Arguments {
  Batch batch;
  Factoring factoring;
  View a;  // both start at the tile, and reach the last row
  View l;
};

METAL_FUNC void potf2(const device float* a, const device float* last_entry, device float* l,
                      device int* info, const constant Potf2Arguments& p, uint3 group,
                      threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count || is_settled(p.factoring, info, matrix)) return;
  load_lower_tile(stage, open_input(a, l, p.batch, p.a, matrix), simdgroup, lane);
  const Window dst = open_window(l, p.batch, p.l, matrix);
  finish_diagonal(l, info, p.factoring,
                  open_input(last_entry, l, p.batch, p.factoring.slack.entry, matrix), matrix, dst,
                  stage, simdgroup, lane);
}

}  // namespace chol

KERNEL(potf2, potf2, kTileThreads, kLowerTileFloats);
