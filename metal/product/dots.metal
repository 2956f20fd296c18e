// The partial sums of a long product with a thin result: P(i) = A(i) B(i)^T, where A(i) and B(i)
// are the i-th 1024 columns of A and B.
//
// A simdgroup owns 8 x 4 entries of one partial sum. Each lane sums them over every 32nd column.
//
// Budget: 0 KB of threadgroup memory.

#include "common/grid.h"
#include "common/window.h"

namespace chol {

enum : int {
  kDotsRows = 8,
  kDotsCols = kLanes / kDotsRows,  // so that each lane keeps one entry in the end
  kDotsDepth = 32 * kLanes,
};

struct DotsArguments {
  Batch batch;
  View a;
  View b;
  View partials;  // the first; each of the others lies below the last
};

METAL_FUNC void dots(const device float* a_in, const device float* b_in, device float* out,
                     const constant DotsArguments& p, uint3 group, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  const uint across = uint(ceil_div(p.partials.cols, kDotsCols));
  const uint patches = uint(ceil_div(p.partials.rows, kDotsRows)) * across;
  const uint index = group.x * kSmallSimdgroups + uint(simdgroup);
  const int split = int(index / patches);
  if (matrix >= p.batch.count || split >= ceil_div(p.a.cols, kDotsDepth)) return;
  const int top = int(index % patches / across) * kDotsRows;
  const int left = int(index % across) * kDotsCols;
  const Window a =
      flipped(corner(open_window(a_in, p.batch, p.a, matrix), top, split * kDotsDepth));
  const Window b =
      flipped(corner(open_window(b_in, p.batch, p.b, matrix), left, split * kDotsDepth));

  float sums[kLanes] = {};
  NO_UNROLL
  for (int k = 0; k < min(a.rows, int(kDotsDepth)); k += kLanes) {
    float x[kDotsRows];
    float y[kDotsCols];
    get_run<kDotsRows, 2, /*Shortcut=*/true>(x, line_of(a, k + lane));
    get_run<kDotsCols, 2, /*Shortcut=*/true>(y, line_of(b, k + lane));
    UNROLL
    for (int i = 0; i < kLanes; ++i) sums[i] = fma(x[i / kDotsCols], y[i % kDotsCols], sums[i]);
  }

  // Each exchange halves the entries that a lane has, until lane i has the whole of entry i.
  UNROLL
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    const bool keeps_upper = (lane & distance) != 0;
    UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      if (i >= distance) continue;
      const float lower = sums[i], upper = sums[i + distance];
      sums[i] = (keeps_upper ? upper : lower) +
                simd_shuffle_xor(keeps_upper ? lower : upper, ushort(distance));
    }
  }
  Window c = corner(open_window(out, p.batch, p.partials, matrix), top, left);
  c.offset += long(split) * p.partials.rows * c.row_stride;
  put(out, line_of(c, lane / kDotsCols), lane % kDotsCols, sums[0]);
}

}  // namespace chol

KERNEL(dots, kSmallThreads, 0);
