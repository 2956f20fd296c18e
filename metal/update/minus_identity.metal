// E = D - I, transposed and with its zeros, where D is the factor of a matrix C that is near I.
//
// The root of a float near 1 always rounds down, which a long run of updates would add up. So
//   E(j, j) = (C(j, j) - 1 - |D(j, :j)|^2) / (D(j, j) + 1).
//
// E takes the place of C. A simdgroup reads a row of D, and owns that column of C and of the
// result.
//
// Budget: 0 KB of threadgroup memory.

#include "common/window.h"

namespace chol {

struct MinusIdentityArguments {
  Batch batch;
  View d;  // lower
  View c;
};

METAL_FUNC void minus_identity(const device float* d_buffer, device float* out,
                               const constant MinusIdentityArguments& p, uint3 group, int simdgroup,
                               int lane) {
  const long matrix = batch_index(p.batch, group);
  const int j = int(group.x) * kTileSimdgroups + simdgroup;
  if (matrix >= p.batch.count || j >= p.d.rows) return;
  const Line d = line_of(open_window(d_buffer, p.batch, p.d, matrix), j);
  const Line c = line_of(flipped(open_window(out, p.batch, p.c, matrix)), j);
  float squares = 0.0f;
  NO_UNROLL
  for (int col = lane; col < d.cols; col += kLanes) {
    if (col == j) continue;
    const float entry = get(d, col);
    squares += entry * entry;
    put(out, c, col, entry);
  }
  squares = simd_sum(squares);
  if (lane == 0) put(out, c, j, (get(c, j) - 1.0f - squares) / (get(d, j) + 1.0f));
}

}  // namespace chol

KERNEL(minus_identity, kTileThreads, 0);
