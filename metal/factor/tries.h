// The tries of a kernel that factors whole matrices by itself: one, or one for each jitter.
#pragma once

#include "common/verdict.h"

namespace chol {

struct Tries {
  bool has_jitter;
  int index;
  int last;
  float jitter;
  float slack;
  float added;  // to the diagonal, in this try
};

METAL_FUNC Tries first_try(const device float* last_entry, const device float* jitter,
                           const constant Batch& batch, const constant Outcome& outcome,
                           long matrix) {
  if (outcome.jitter.rows == 0) {
    const Window entry = open_window(last_entry, batch, outcome.slack.entry, matrix);
    return Tries{false, 0, 0, 0.0f, last_pivot_slack(outcome.slack, entry), 0.0f};
  }
  const float least = get(line_of(open_window(jitter, batch, outcome.jitter, matrix), 0), 0);
  return Tries{true, 0, outcome.tries, least, kNoSlack, 0.0f};
}

METAL_FUNC int verdict_on_try(Tries tries, float root, float entry, int row) {
  return verdict_on(tries.has_jitter && is_noise(root, entry, kEpsilon) ? NAN : root, row);
}

// Whether the simdgroup tries again. Those of its matrices that succeeded repeat their try.
METAL_FUNC bool try_again(thread Tries& tries, bool failed) {
  if (tries.index == tries.last || !simd_any(failed)) return false;
  ++tries.index;
  // Under a branch, this would make the loop over tries look divergent to a compiler.
  const float next = jitter_of_try(tries.jitter, tries.index);
  tries.added = failed ? next : tries.added;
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
