// The tries of a kernel that factors whole matrices by itself: one, or one for each jitter.
#pragma once

#include "verdict.h"

namespace chol {

struct Tries {
  bool has_jitter;
  int left;
  float jitter;
  float scale;
  float added;  // to the diagonal, in this try
};

METAL_FUNC Tries first_try(const device float* jitter, const constant Batch& batch,
                           const constant Outcome& outcome, long matrix) {
  if (outcome.jitter.rows == 0) return Tries{false, 0, 0.0f, 0.0f, 0.0f};
  const float least = get(line_of(open_window(jitter, batch, outcome.jitter, matrix), 0), 0);
  return Tries{true, outcome.tries, least, 1.0f, 0.0f};
}

// Adds the jitter to a lane's diagonal entry, and returns the slack of its pivot.
METAL_FUNC float prepare_pivot(threadgroup float* entry, Tries tries, bool is_last, int order) {
  const float value = *entry + tries.added;
  *entry = value;
  return is_last && !tries.has_jitter ? slack_for(value, order) : kNoSlack;
}

// Whether the simdgroup tries again. Those of its matrices that succeeded repeat their try.
METAL_FUNC bool try_again(thread Tries& tries, bool failed) {
  if (tries.left == 0 || !simd_any(failed)) return false;
  if (failed) tries.added = tries.scale * tries.jitter;
  tries.scale *= 10.0f;
  --tries.left;
  return true;
}

METAL_FUNC void write_outcome(device int* outcome, long matrix, Tries tries, int verdict) {
  if (tries.has_jitter) {
    reinterpret_cast<device float*>(outcome)[matrix] = has_failed(verdict) ? NAN : tries.added;
  } else {
    outcome[matrix] = info_of(verdict);
  }
}

}  // namespace chol
