// Finishes a factor of several tiles: zeros above the diagonal, and NaN on and below it if the
// factorization failed.
//
// A threadgroup owns a lower tile and its mirror image. The last diagonal tile, whose
// corner tells of failure, is already finished and is only read.
//
// Budget: 0 KB of threadgroup memory.

#include "common/grid.h"
#include "factor/tile.h"

namespace chol {

struct FixupArguments {
  Batch batch;
  View l;
};

METAL_FUNC void fixup(device float* out, const constant FixupArguments& p, uint3 group,
                      int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const Place place = lower_tile(int(group.x), ceil_div(p.l.rows, kTile));
  const int top = place.row * kTile;
  const int left = place.col * kTile;

  const Window l = open_window(out, p.batch, p.l, matrix);
  const float last_entry = get(line_of(l, p.l.rows - 1), p.l.rows - 1);
  if (top != left) {
    fill_block<kBlock>(out, block_of(corner(l, left, top), simdgroup), 0.0f, lane);
  }
  if (!(last_entry >= 0.0f)) {
    fill_block<kBlock>(out, block_of(corner(l, top, left), simdgroup), NAN, lane);
  }
}

}  // namespace chol

KERNEL(fixup, fixup, kTileThreads, 0);
