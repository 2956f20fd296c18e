// density_gradient.metal's G for n <= 16, with N lanes for each matrix.
//
// Lane j solves L L^T x = e_j in its registers. Simdgroups share nothing.
//
// Budget: 6 KB of threadgroup memory.

#include "common/staged_factor.h"

namespace chol {

struct DensityGradientSmallArguments {
  Batch batch;
  View l;
  View alpha;   // one column
  View weight;  // one entry
  View g;
};

template <int N>
METAL_FUNC void density_gradient_small(const device float* l, const device float* alpha,
                                       const device float* weight, device float* g,
                                       const constant DensityGradientSmallArguments& p, uint3 group,
                                       threadgroup float* stage, int simdgroup, int lane) {
  constexpr int kStride = N + kPadding;
  const Seat seat = take_seat<N>(batch_index(p.batch, group), simdgroup, lane);
  const int j = seat.row;
  threadgroup float* block = stage + seat.block;
  const float scale =
      0.5f * get(line_of(open_window(weight, p.batch, p.weight, seat.matrix), 0), 0);
  const float own = get(line_of(open_window(alpha, p.batch, p.alpha, seat.matrix), j), 0);
  stage_factor<N>(block, open_window(l, p.batch, p.l, seat.matrix), j);
  block[j * kStride + N + 1] = own;
  simdgroup_barrier(mem_flags::mem_threadgroup);

  float x[N];
  UNROLL
  for (int i = 0; i < N; ++i) {
    float row[N];
    read_row<N>(row, block + i * kStride);
    x[i] = i == j ? 1.0f : 0.0f;
    UNROLL
    for (int k = 0; k < i; ++k) x[i] = fma(-row[k], x[k], x[i]);
    x[i] *= block[i * kStride + N];
  }
  simdgroup_barrier(mem_flags::mem_threadgroup);  // or a compiler would keep all of L in registers
  substitute_upwards<N>(x, block);
  float mirrored[N];
  transpose_across<N>(mirrored, x, block, j);

  // Both of two mirrored entries come from one lane's solve, so that G is exactly symmetric.
  UNROLL
  for (int i = 0; i < N; ++i) {
    const float inverse = i < j ? mirrored[i] : x[i];
    const float difference = fma(block[i * kStride + N + 1], own, -inverse);
    x[i] = scale == 0.0f ? 0.0f : scale * difference;
  }
  store_share<N>(g, as_full(open_window(g, p.batch, p.g, seat.matrix)), x, j);
}

}  // namespace chol

KERNEL(density_gradient_small<4>, kSmallThreads, seated_floats(4));
KERNEL(density_gradient_small<8>, kSmallThreads, seated_floats(8));
KERNEL(density_gradient_small<16>, kSmallThreads, seated_floats(16));
