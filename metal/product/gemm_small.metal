// C = S + sign A B^T where no side exceeds 32, with N lanes per product.
//
// Simdgroups share nothing.
//
// Budget: 9 KB of threadgroup memory.

#include "common/lanes.h"

namespace chol {

struct GemmSmallArguments {
  Batch batch;
  View a;
  View b;
  View s;
  View c;
  float sign;
  bool mirrored;
};

template <int N>
METAL_FUNC void gemm_small(const device float* a_in, const device float* b_in,
                           const device float* s_in, device float* out,
                           const constant GemmSmallArguments& p, uint3 group,
                           threadgroup float* stage, int simdgroup, int lane) {
  const Seat seat = take_seat<N>(batch_index(p.batch, group), simdgroup, lane);
  threadgroup float* block = stage + seat.block;
  threadgroup float* mine = block + seat.row * (N + kPadding);
  float a[N];
  load_block<N>(block, open_input(a_in, out, p.batch, p.a, seat.matrix), seat.row);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  read_row<N>(a, mine);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  load_block<N>(block, open_input(b_in, out, p.batch, p.b, seat.matrix), seat.row);
  simdgroup_barrier(mem_flags::mem_threadgroup);

  float c[N];
  UNROLL
  for (int j = 0; j < N; ++j) {
    float b[N];
    read_row<N>(b, block + j * (N + kPadding));
    c[j] = 0.0f;
    UNROLL
    for (int k = N - 1; k >= 0; --k) c[j] = fma(a[k], b[k], c[j]);
  }

  simdgroup_barrier(mem_flags::mem_threadgroup);
  float s[N] = {};
  if (p.s.rows > 0) {
    load_block<N>(block, open_input(s_in, out, p.batch, p.s, seat.matrix), seat.row);
    simdgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
    read_row<N>(s, mine);
  }
  UNROLL
  for (int j = 0; j < N; ++j) c[j] = s[j] + p.sign * c[j];

  const Window dst = open_window(out, p.batch, p.c, seat.matrix);
  if (p.mirrored) {
    put_mirrored_run<N, 2>(out, corner(dst, seat.row, 0), c);
    return;
  }
  write_row<N>(mine, c);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  store_block<N>(out, dst, block, seat.row);
}

}  // namespace chol

KERNEL(gemm_small<{4, 8, 16, 32}>, kSmallThreads, kSeatedFloats);
