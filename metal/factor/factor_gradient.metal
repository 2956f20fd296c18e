// A' = (G + G^T) / 4 for n <= 16, where G = L^-T P L^-1 and P is the lower triangle of L^T L',
// mirrored: the gradient of a factorization, in one pass over memory.
//
// N lanes own a matrix, and lane j its column j. Simdgroups share nothing.
//
// Budget: 11 KB of threadgroup memory.

#include "common/staged_factor.h"

namespace chol {

struct FactorGradientArguments {
  Batch batch;
  View l;  // lower, as is the cotangent
  View cotangent;
  View g;
};

template <int N>
METAL_FUNC void factor_gradient(const device float* l, const device float* cotangent,
                                device float* g, const constant FactorGradientArguments& p,
                                uint3 group, threadgroup float* stage, int simdgroup, int lane) {
  const Seat seat = take_seat<N>(batch_index(p.batch, group), simdgroup, lane);
  const int j = seat.row;
  threadgroup float* factor = stage + seat.block;
  threadgroup float* other = factor + seated_floats(N);
  float y[N];
  get_run<N, 2>(y, line_of(flipped(open_window(cotangent, p.batch, p.cotangent, seat.matrix)), j));
  stage_factor<N>(factor, open_window(l, p.batch, p.l, seat.matrix), j);
  simdgroup_barrier(mem_flags::mem_threadgroup);

  float x[N] = {};
  UNROLL
  for (int k = N - 1; k >= 0; --k) {
    float row[N];
    read_row<N>(row, factor + k * (N + kPadding));
    UNROLL
    for (int i = 0; i <= k; ++i) x[i] = fma(row[i], y[k], x[i]);
  }
  transpose_across<N>(y, x, other, j);
  UNROLL
  for (int i = 0; i < N; ++i) x[i] = i < j ? y[i] : x[i];

  substitute_upwards<N>(x, factor);
  transpose_across<N>(y, x, other, j);
  substitute_upwards<N>(y, factor);
  transpose_across<N>(x, y, other, j);
  UNROLL
  for (int i = 0; i < N; ++i) x[i] = 0.25f * (x[i] + y[i]);
  store_share<N>(g, as_full(open_window(g, p.batch, p.g, seat.matrix)), x, j);
}

}  // namespace chol

KERNEL(factor_gradient<4>, kSmallThreads, 2 * seated_floats(4));
KERNEL(factor_gradient<8>, kSmallThreads, 2 * seated_floats(8));
KERNEL(factor_gradient<16>, kSmallThreads, 2 * seated_floats(16));
