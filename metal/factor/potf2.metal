// L00 L00^T = A00 for the first diagonal tile of a strip.
//
// One threadgroup takes each matrix, and two of its simdgroups run the pivots.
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

template <Layout Of>
METAL_FUNC void potf2(const device float* a, const device float* last_entry, device float* l,
                      device int* info, const constant Potf2Arguments& p, uint3 group,
                      threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count || is_settled(p.factoring, info, matrix)) return;
  HeldTile tile;
  tile.load_clamped(as_full(open_input(a, l, p.batch, p.a, matrix, Of)),
                    held_place(simdgroup, lane));
  finish_diagonal(tile, last_entry, l, info, p.batch, p.factoring, matrix,
                  open_window(l, p.batch, p.l, matrix, result_layout(Of)), stage, simdgroup, lane);
}

}  // namespace chol

KERNEL(potf2<{kWholeRows, kWholeColumns, kRows, kStrided}>, kTileThreads, kLowerTileFloats);
