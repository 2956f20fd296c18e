// Which tile a threadgroup takes. Tiles go down a band of rows before they move right, so the
// threadgroups that run at one time share their operands in the cache.
#pragma once

#include "common/window.h"

namespace chol {

constant constexpr int kBandRows = 8;

METAL_FUNC int ceil_div(int size, int piece) {
  return size / piece + int(size % piece > 0);
}

METAL_FUNC int triangle_number(int rows) {
  return rows * (rows + 1) / 2;
}

// The row of a triangle that holds its index-th entry, counting along rows.
METAL_FUNC int triangle_row(int index) {
  const float twice = 2.0f * float(index);
  // This is right, or one too many.
  const int guess = int(twice * precise::rsqrt(precise::max(twice, 1.0f)));
  return triangle_number(guess) > index ? guess - 1 : guess;
}

// The index-th of rows x cols tiles.
METAL_FUNC Place any_tile(int index, int rows, int cols) {
  const int top = index / cols / kBandRows * kBandRows;
  const int height = min(int(kBandRows), rows - top);
  const int rest = index - top * cols;
  return Place{top + rest % height, rest / height};
}

// The index-th tile on or below the diagonal of a grid `cols` wide and at least as tall. The first
// is (0, 0).
METAL_FUNC Place lower_tile(int index, int cols) {
  const int beneath = index - triangle_number(cols);
  if (beneath >= 0) return Place{cols + beneath / cols, beneath % cols};
  const int top = triangle_row(index) / kBandRows * kBandRows;
  const int height = min(int(kBandRows), cols - top);
  const int rest = index - triangle_number(top);
  if (rest < top * height) return Place{top + rest % height, rest / height};
  const int tip = rest - top * height;
  const int row = triangle_row(tip);
  return Place{top + row, top + tip - triangle_number(row)};
}

}  // namespace chol
