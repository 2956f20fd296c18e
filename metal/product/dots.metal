// The partial sums of a long product with a thin result: P(i) = A(i) B(i)^T, where A(i) and B(i)
// are the i-th 1024 columns of A and B.
//
// A simdgroup owns 8 x 8 entries of one partial sum. Each lane sums them over every 32nd column.
//
// Budget: 0 KB of threadgroup memory.

#include "common/grid.h"
#include "common/window.h"

namespace chol {

enum : int {
  kDotsSide = 8,  // a lane's sums fill 64 registers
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
  const int across = ceil_div(p.partials.cols, kDotsSide);
  const int patches = ceil_div(p.partials.rows, kDotsSide) * across;
  const int split = int(group.x) / patches * kSmallSimdgroups + simdgroup;
  if (matrix >= p.batch.count || split >= ceil_div(p.a.cols, kDotsDepth)) return;
  const int top = int(group.x) % patches / across * kDotsSide;
  const int left = int(group.x) % across * kDotsSide;
  const Window a =
      flipped(corner(open_window(a_in, p.batch, p.a, matrix), top, split * kDotsDepth));
  const Window b =
      flipped(corner(open_window(b_in, p.batch, p.b, matrix), left, split * kDotsDepth));

  float sums[kDotsSide * kDotsSide] = {};
  NO_UNROLL
  for (int k = 0; k < min(a.rows, int(kDotsDepth)); k += kLanes) {
    float x[kDotsSide];
    float y[kDotsSide];
    get_run<kDotsSide, 2>(x, line_of(a, k + lane));
    get_run<kDotsSide, 2>(y, line_of(b, k + lane));
    UNROLL
    for (int i = 0; i < kDotsSide * kDotsSide; ++i) {
      sums[i] = fma(x[i / kDotsSide], y[i % kDotsSide], sums[i]);
    }
  }

  // Lane i keeps entries i and i + 32.
  Window c = corner(open_window(out, p.batch, p.partials, matrix), top, left);
  c.offset += long(split) * p.partials.rows * c.row_stride;
  UNROLL
  for (int first = 0; first < kDotsSide * kDotsSide; first += kLanes) {
    float kept = 0.0f;
    UNROLL
    for (int i = 0; i < kLanes; ++i) {
      const float total = simd_sum(sums[first + i]);
      kept = lane == i ? total : kept;
    }
    put(out, line_of(c, (first + lane) / kDotsSide), lane % kDotsSide, kept);
  }
}

}  // namespace chol

KERNEL(dots, kSmallThreads, 0);
