// The last step for one entry of C = S + sign (a sum).
#pragma once

#include "common/window.h"

namespace chol {

// Both windows start at the entry. If C is `mirrored`, only its lower entries write, and each
// writes its image too.
METAL_FUNC void finish_entry(device float* out, Window c, Window s, float change, bool mirrored) {
  if (mirrored && c.diagonal < 0) return;
  const float value[1] = {get(line_of(s, 0), 0) + change};
  if (mirrored) return put_mirrored_run<1, 2>(out, c, value);
  put(out, line_of(c, 0), 0, value[0]);
}

}  // namespace chol
