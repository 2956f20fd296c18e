// The three products of a banded M, whose row i has `width` entries from column (i / height) step:
//   Y = M X,   X = M^T Y,   or M = Y X^T within the band.
// A thread has one entry of the result. M's entries beyond X's last row are not read, and are
// written as zero.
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

METAL_FUNC float dot_lines(Line a, int a_first, Line b, int b_first, int count, float sum) {
  const device float* x = a.base + a.offset + a_first * a.stride;
  const device float* y = b.base + b.offset + b_first * b.stride;
  NO_UNROLL
  for (int j = 0; j < count; ++j, x += a.stride, y += b.stride) sum = fma(*x, *y, sum);
  return sum;
}

template <BandProduct Result>
METAL_FUNC void banded_product(const device float* a_in, const device float* b_in,
                               device float* out, const constant BandedProductArguments& p,
                               uint3 group, int index) {
  const Task task = take_task(p.batch, p.tasks, group, index);
  if (task.matrix >= p.batch.count) return;
  const int row = task.number / p.c.cols, col = task.number % p.c.cols;
  const Window a = open_window(a_in, p.batch, p.a, task.matrix);
  const Window b = open_window(b_in, p.batch, p.b, task.matrix);
  float sum = 0.0f;
  if (Result == kTall) {
    const int first = row / p.height * p.step;
    sum = dot_lines(line_of(a, row), 0, line_of(flipped(b), col), first,
                    min(a.cols, b.rows - first), sum);
  } else if (Result == kBand) {
    const int other = row / p.height * p.step + col;
    if (other < a.rows) sum = dot_lines(line_of(a, other), 0, line_of(b, row), 0, a.cols, sum);
  } else {
    NO_UNROLL
    for (int t = row / p.step; t >= 0 && row - t * p.step < a.cols; --t) {
      const int top = t * p.height;
      sum = dot_lines(line_of(flipped(a), row - t * p.step), top, line_of(flipped(b), col), top,
                      min(p.height, a.rows - top), sum);
    }
  }
  put(out, line_of(open_window(out, p.batch, p.c, task.matrix, kRows), row), col, sum);
}

}  // namespace chol

KERNEL(banded_product<{kBand, kShort, kTall}>, kSmallThreads, 0);
