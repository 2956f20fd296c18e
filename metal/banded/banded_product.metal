// The three products of a banded M, whose row i has `width` entries from column (i / height) step:
//   Y = M X,   X = M^T Y,   or M = Y X^T within the band.
// M's entries beyond X's last row are not read, and are written as zero. Each entry of the result
// has one thread.
//
// Budget: 0 KB of threadgroup memory.

#include "banded/level.h"

namespace chol {

// Each is named for its result.
enum BandProduct : int { kBand = 1, kShort = 2, kTall = 4 };

struct BandedProductArguments {
  Batch batch;
  Tasks tasks;
  View a;  // the two operands, in the order M, X, Y
  View b;
  View c;
  int height;
  int step;
  BandProduct result;
};

// Four terms load together. The last stands in for those beyond it.
METAL_FUNC float dot_lines(Line a, int a_first, Line b, int b_first, int count, float sum) {
  const device float* x = a.base + a.offset + a_first * a.stride;
  const device float* y = b.base + b.offset + b_first * b.stride;
  NO_UNROLL
  for (; count > 0; count -= 4) {
    UNROLL
    for (int j = 0; j < 4; ++j) {
      const float more = fma(*x, *y, sum);
      sum = j < count ? more : sum;
      x += j + 1 < count ? a.stride : 0;
      y += j + 1 < count ? b.stride : 0;
    }
  }
  return sum;
}

template <BandProduct Result>
METAL_FUNC float product_entry(Window a, Window b, int height, int step, int row, int col) {
  if (Result == kTall) {
    const int first = row / height * step;
    return dot_lines(line_of(a, row), 0, line_of(flipped(b), col), first,
                     min(a.cols, b.rows - first), 0.0f);
  }
  if (Result == kBand) {
    const int other = row / height * step + col;
    return dot_lines(line_of(a, other), 0, line_of(b, row), 0, other < a.rows ? a.cols : 0, 0.0f);
  }
  float sum = 0.0f;
  NO_UNROLL
  for (int t = row / step; t >= 0 && row - t * step < a.cols; --t) {
    const int top = t * height;
    sum = dot_lines(line_of(flipped(a), row - t * step), top, line_of(flipped(b), col), top,
                    min(height, a.rows - top), sum);
  }
  return sum;
}

template <BandProduct Result>
METAL_FUNC void banded_product(const device float* a_in, const device float* b_in,
                               device float* out, const constant BandedProductArguments& p,
                               uint3 group, int index) {
  const Task task = take_task(p.batch, p.tasks, group, index);
  if (task.matrix >= p.batch.count) return;
  const Window a = open_window(a_in, p.batch, p.a, task.matrix);
  const Window b = open_window(b_in, p.batch, p.b, task.matrix);
  const Window c = open_window(out, p.batch, p.c, task.matrix, kRows);
  // The planner makes the number of tasks a multiple of the columns.
  const int col = task.number % c.cols, gap = p.tasks.each / c.cols;
  NO_UNROLL
  for (int row = task.number / c.cols; row < c.rows; row += gap) {
    out[c.offset + row * c.row_stride + col] =
        product_entry<Result>(a, b, p.height, p.step, row, col);
  }
}

}  // namespace chol

KERNEL(banded_product<{kBand, kShort, kTall}>, kSmallThreads, 0);
