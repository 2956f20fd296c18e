// What a point's squared distance is when it overflows.
#pragma once

#include "common/window.h"

namespace chol {

// Once an entry of L^-1 (x - mean) has overflowed, substitution turns later ones into NaN. They
// stand for infinity, unless column `col` of x - mean has a NaN itself.
METAL_FUNC float distance_of(float squares, Window x, Window mean, int col) {
  if (!isnan(squares)) return squares;
  float distance = INFINITY;
  NO_UNROLL
  for (int row = 0; row < x.rows; ++row) {
    distance += precise::abs(get(line_of(x, row), col) - get(line_of(mean, row), col));
  }
  return distance;
}

}  // namespace chol
