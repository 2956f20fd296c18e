// Running sums across a simdgroup.
#pragma once

#include "common/window.h"

namespace chol {

struct Sums {
  float before;  // over the earlier lanes
  float all;     // the same bits in every lane
};

METAL_FUNC Sums scan(float value, int lane) {
  Sums sums = {0.0f, value};
  UNROLL
  for (int distance = 1; distance < kLanes; distance *= 2) {
    const float other = simd_shuffle_xor(sums.all, ushort(distance));
    sums.before += (lane & distance) != 0 ? other : 0.0f;
    sums.all += other;
  }
  return sums;
}

}  // namespace chol
