// C = S + sign A B^T for small or thin products, which any tile would mostly pad. The operands come
// straight from device memory, through the cache.
//
// `width` neighbouring lanes own Rows entries of one column of C. They take the terms in turn, and
// each loads Run of them before it waits. The whole batch's threads follow one another with no
// gaps.
//
// Budget: 0 KB of threadgroup memory.

#include "common/grid.h"
#include "product/entry.h"

namespace chol {

struct GemmThinArguments {
  Batch batch;  // with under 2^32 threads in all
  View a;       // full, unless Rows is 1; like B, it spans under 2^31 entries
  View b;
  View s;
  View c;
  float sign;
  bool mirrored;
  int log_width;
};

template <int Rows, int Run>
METAL_FUNC void gemm_thin(const device float* a_in, const device float* b_in,
                          const device float* s_in, device float* out,
                          const constant GemmThinArguments& p, uint3 group, int index) {
  const int width = 1 << p.log_width;
  const int place = index & (width - 1);
  const uint owner = (group.x * kTileThreads + uint(index)) >> p.log_width;
  const uint each = uint((p.c.rows + Rows - 1) / Rows * p.c.cols);
  const uint matrix = owner / each;
  const int strip = int((owner - matrix * each) / uint(p.c.cols));
  const int col = int(owner - matrix * each) - strip * p.c.cols;
  const int top = strip * Rows;

  const Line a = line_of(open_input(a_in, out, p.batch, p.a, matrix), top);
  const Line b = line_of(open_input(b_in, out, p.batch, p.b, matrix), col);
  const device float* rows = a.base + a.offset;
  const device float* column = b.base + b.offset;
  int starts[Rows];
  UNROLL
  for (int i = 0; i < Rows; ++i) starts[i] = min(i, p.c.rows - 1 - top) * int(p.a.row_stride);

  const bool is_wanted = p.c.above || col < top + Rows + p.c.diagonal;
  const int first = max(max(a.first, b.first), 0);
  float sums[Rows] = {};
  NO_UNROLL
  for (int k = is_wanted ? min(a.last, b.last) - 1 - place : -1; k >= first; k -= Run * width) {
    // The first term stands in for those before it, so that no load has a branch.
    float x[Run][Rows];
    float y[Run];
    UNROLL
    for (int j = 0; j < Run; ++j) {
      const int term = max(k - j * width, first);
      y[j] = column[term * int(b.stride)];
      UNROLL
      for (int i = 0; i < Rows; ++i) x[j][i] = rows[term * int(a.stride) + starts[i]];
    }
    UNROLL
    for (int i = 0; i < Rows; ++i) {
      float sum = 0.0f;
      UNROLL
      for (int j = 0; j < Run; ++j) {
        const float more = fma(x[j][i], y[j], sum);
        sum = k - j * width >= first ? more : sum;
      }
      sums[i] += sum;
    }
  }
  UNROLL
  for (int distance = 1; distance < kLanes; distance *= 2) {
    if (distance >= width) continue;
    UNROLL
    for (int i = 0; i < Rows; ++i) sums[i] += simd_shuffle_xor(sums[i], ushort(distance));
  }
  if (place > 0) return;

  const Window c = corner(open_window(out, p.batch, p.c, matrix), top, col);
  // Most products have no S, and are too short to hide the cost of finding it.
  Window s = c;
  s.rows = 0;
  if (p.s.rows > 0) s = corner(open_input(s_in, out, p.batch, p.s, matrix), top, col);
  UNROLL
  for (int i = 0; i < Rows; ++i) {
    finish_entry(out, corner(c, i, 0), corner(s, i, 0), p.sign * sums[i], p.mirrored);
  }
}

}  // namespace chol

KERNEL(gemm_thin<1, {4, 8}>, kTileThreads, 0);
KERNEL(gemm_thin<4, 4>, kTileThreads, 0);
