// Matrices cut into patches, for kernels that most often leave a patch after a glance at it.
//
// `width` neighbouring lanes share a patch, and the whole batch's threads follow one another with
// no gaps. A lane has every width-th entry, counted along the rows.
#pragma once

#include "common/window.h"

namespace chol {

struct OwnPatch {
  uint matrix;
  Place number;  // among the matrix's patches
  Place first;   // entry
  int place;     // of this lane among those that share it
};

METAL_FUNC OwnPatch find_patch(const constant Patches& patches, uint3 group, int index) {
  const uint owner = (group.x * kTileThreads + uint(index)) >> patches.log_width;
  const uint each = uint(patches.down * patches.across);
  const uint matrix = owner / each;
  const int row = int((owner - matrix * each) / uint(patches.across));
  const int col = int(owner - matrix * each) - row * patches.across;
  return OwnPatch{matrix, Place{row, col}, Place{row * patches.rows, col << patches.log_cols},
                  index & ((1 << patches.log_width) - 1)};
}

METAL_FUNC Place entry_of(const constant Patches& patches, int number) {
  return Place{number >> patches.log_cols, number & ((1 << patches.log_cols) - 1)};
}

}  // namespace chol
