// C = S + sign A B^T where no side exceeds Side, with a lane for each row of C.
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

template <int Side>
METAL_FUNC void gemm_small(const device float* a_in, const device float* b_in,
                           const device float* s_in, device float* out,
                           const constant GemmSmallArguments& p, uint3 group,
                           threadgroup float* stage, int simdgroup, int lane) {
  constexpr int N = Side <= 8 ? Side : Side <= 16 ? 16 : 32;  // lanes for each product
  constexpr int kStride = N + kPadding;
  const Seat seat = take_seat<N>(batch_index(p.batch, group), simdgroup, lane);
  threadgroup float* block = stage + seat.block;
  // Only Side x Side entries of a block are sure to be loaded. Lanes beyond them have no result.
  const int row = min(seat.row, Side - 1);
  float a[Side];
  load_block<N, Side>(block, open_input(a_in, out, p.batch, p.a, seat.matrix), seat.row, Side);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  read_row<Side>(a, block + row * kStride);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  load_block<N, Side>(block, open_input(b_in, out, p.batch, p.b, seat.matrix), seat.row, Side);
  simdgroup_barrier(mem_flags::mem_threadgroup);

  float c[Side];
  UNROLL
  for (int j = 0; j < Side; ++j) {
    float b[Side];
    read_row<Side>(b, block + j * kStride);
    c[j] = 0.0f;
    UNROLL
    for (int k = Side - 1; k >= 0; --k) c[j] = fma(a[k], b[k], c[j]);
  }

  simdgroup_barrier(mem_flags::mem_threadgroup);
  float s[Side] = {};
  if (p.s.rows > 0) {
    load_block<N, Side>(block, open_input(s_in, out, p.batch, p.s, seat.matrix), seat.row, Side);
    simdgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
    read_row<Side>(s, block + row * kStride);
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }
  UNROLL
  for (int j = 0; j < Side; ++j) c[j] = s[j] + p.sign * c[j];

  const Window dst = open_window(out, p.batch, p.c, seat.matrix);
  if (p.mirrored) return put_mirrored_run<Side, 2>(out, corner(dst, seat.row, 0), c);
  // Each lane then takes a column, so that neighbours write to neighbouring addresses.
  write_row<Side>(block + seat.row * kStride, c);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  UNROLL
  for (int i = 0; i < Side; ++i) c[i] = block[i * kStride + row];
  put_run<Side, 2>(out, line_of(flipped(dst), seat.row), c);
}

}  // namespace chol

// The widest come first, since a dispatch takes the first variant whose bits its side has.
KERNEL(gemm_small<{32, 24}>, kSmallThreads, seated_floats(32));
KERNEL(gemm_small<{16, 12}>, kSmallThreads, seated_floats(16));
KERNEL(gemm_small<8>, kSmallThreads, seated_floats(8));
KERNEL(gemm_small<4>, kSmallThreads, seated_floats(4));
