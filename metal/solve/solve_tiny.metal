// L X = B for n <= 8 and few columns, straight from device memory.
//
// A thread owns a column, and the whole batch's threads follow one another with no gaps. Those of
// one system read the same L, through the cache.
//
// Budget: 0 KB of threadgroup memory.

#include "common/verdict.h"

namespace chol {

struct SolveTinyArguments {
  Batch batch;  // with under 2^32 columns in all
  View l;
  View b;
  View x;
  bool unit_diagonal;
};

template <int N>
METAL_FUNC void solve_tiny(const device float* l_in, const device float* b_in, device float* out,
                           const constant SolveTinyArguments& p, uint3 group, int index) {
  const uint owner = group.x * kTileThreads + uint(index);
  const uint matrix = owner / uint(p.x.cols);
  const int col = int(owner - matrix * uint(p.x.cols));
  if (matrix >= p.batch.count) return;
  float x[N];
  get_run<N, 2>(x, line_of(flipped(open_input(b_in, out, p.batch, p.b, matrix)), col));

  const Window l = open_input(l_in, out, p.batch, p.l, matrix);
  const device float* row = l.base + l.offset;
  UNROLL
  for (int i = 0; i < N; ++i, row += l.row_stride) {
    if (i >= l.rows) continue;
    const device float* at = row;
    float sum = 0.0f;
    UNROLL
    for (int k = 0; k < i; ++k, at += l.col_stride) sum = fma(*at, x[k], sum);
    x[i] = (x[i] - sum) * reciprocal_of(*at, p.unit_diagonal);
  }
  put_run<N, 2>(out, line_of(flipped(open_window(out, p.batch, p.x, matrix)), col), x);
}

}  // namespace chol

KERNEL(solve_tiny<{4, 8}>, kTileThreads, 0);
