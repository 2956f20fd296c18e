// Finishes a factor of several tiles: zeros above the diagonal, and NaN on and below it if the
// factorization failed.
//
// A threadgroup owns a lower tile and its mirror image. The last diagonal tile, whose
// corner tells of failure, is already finished and is only read.
//
// Budget: 0 KB of threadgroup memory.

#include "common/block.h"
#include "common/grid.h"

namespace chol {

struct FixupArguments {
  Batch batch;
  View l;
};

template <Layout Of>
METAL_FUNC void fixup(device float* out, const constant FixupArguments& p, uint3 group,
                      int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const Place place = lower_tile(int(group.x), ceil_div(p.l.rows, kTile));
  const int top = place.row * kTile;
  const int left = place.col * kTile;

  const Window l = as_lower(open_window(out, p.batch, p.l, matrix, Of));
  const float last_entry = get(line_of(l, p.l.rows - 1), p.l.rows - 1);
  const Window block = corner(l, simdgroup % 2 * kBlock, simdgroup / 2 * kBlock);
  if (top != left) fill_block<kBlock>(out, as_full(corner(block, left, top)), 0.0f, lane);
  if (!(last_entry >= 0.0f)) fill_block<kBlock>(out, corner(block, top, left), NAN, lane);
}

}  // namespace chol

KERNEL(fixup<{kWholeRows, kRows}>, kTileThreads, 0);
