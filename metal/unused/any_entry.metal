// For each patch of X, 1 if it has an entry other than zero, and else 0.
//
// A lane stops at the first run in which it finds one.
//
// Budget: 0 KB of threadgroup memory.

#include "common/block.h"
#include "unused/patches.h"

namespace chol {

struct AnyEntryArguments {
  Batch batch;
  View x;
  View flags;  // an entry for each patch
  Patches patches;
};

METAL_FUNC void any_entry(const device float* x_in, device float* out,
                          const constant AnyEntryArguments& p, uint3 group, int index) {
  const OwnPatch patch = find_patch(p.patches, group, index);
  const Window x =
      corner(open_window(x_in, p.batch, p.x, patch.matrix), patch.first.row, patch.first.col);
  const int width = 1 << p.patches.log_width;
  const int count = x.cols > 0 ? min(x.rows, p.patches.rows) << p.patches.log_cols : 0;
  int found = 0;
  NO_UNROLL
  for (int first = patch.place; first < count && found == 0; first += kThin * width) {
    // The last row and column stand in for those beyond them, so that no load has a branch.
    UNROLL
    for (int j = 0; j < kThin; ++j) {
      const Place at = entry_of(p.patches, min(first + j * width, count - 1));
      float entry[1];
      get_clamped<1, 2>(entry, x, at.row, at.col);
      found |= int(entry[0] != 0.0f);
    }
  }
  UNROLL
  for (int distance = 1; distance < kLanes; distance *= 2) {
    if (distance < width) found |= simd_shuffle_xor(found, ushort(distance));
  }
  if (patch.place > 0) return;
  put(out, line_of(open_window(out, p.batch, p.flags, patch.matrix), patch.number.row),
      patch.number.col, float(found));
}

}  // namespace chol

KERNEL(any_entry, kTileThreads, 0);
