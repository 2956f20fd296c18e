// C = X, with zero for what is not finite in the matrices that are not used. Where X is C, the
// others are not touched.
//
// Budget: 0 KB of threadgroup memory.

#include "unused/patches.h"

namespace chol {

struct DropUnusedArguments {
  Batch batch;
  View used;  // one entry, which is zero if not
  View x;
  View c;
  Patches patches;
};

METAL_FUNC void drop_unused(const device float* used_in, const device float* x_in,
                            device float* out, const constant DropUnusedArguments& p, uint3 group,
                            int index) {
  constexpr int kRun = 4;
  const OwnPatch patch = find_patch(p.patches, group, index);
  if (patch.matrix >= p.batch.count) return;
  const bool is_used = used_in[open_window(used_in, p.batch, p.used, patch.matrix).offset] != 0.0f;
  if (is_used && p.x.in_output) return;
  const Place first = patch.first;
  const Window x =
      as_full(corner(open_input(x_in, out, p.batch, p.x, patch.matrix), first.row, first.col));
  const Window c =
      as_full(corner(open_window(out, p.batch, p.c, patch.matrix), first.row, first.col));
  const int width = 1 << p.patches.log_width;
  const int count = min(x.rows, p.patches.rows) << p.patches.log_cols;
  NO_UNROLL
  for (int number = patch.place; number < count; number += kRun * width) {
    float values[kRun];
    UNROLL
    for (int j = 0; j < kRun; ++j) {
      const Place at = entry_of(p.patches, number + j * width);
      values[j] = number + j * width < count ? get(line_of(x, at.row), at.col) : 0.0f;
    }
    UNROLL
    for (int j = 0; j < kRun; ++j) {
      const Place at = entry_of(p.patches, number + j * width);
      const float kept = is_used || isfinite(values[j]) ? values[j] : 0.0f;
      if (number + j * width < count) put(out, line_of(c, at.row), at.col, kept);
    }
  }
}

}  // namespace chol

KERNEL(drop_unused, kTileThreads, 0);
