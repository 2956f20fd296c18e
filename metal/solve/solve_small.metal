// L X = B for n <= 32 and a few columns, with `width` lanes per system.
//
// Simdgroups share nothing.
//
// Budget: 9 KB of threadgroup memory.

#include "common/lanes.h"

namespace chol {

struct SolveSmallArguments {
  Batch batch;
  View l;
  View b;
  View x;
  int width;  // lanes for each matrix: a power of two from 4 to kLanes
  bool unit_diagonal;
};

template <int N>
METAL_FUNC void solve_small_of_width(const device float* l, const device float* b_in,
                                     device float* out, const constant SolveSmallArguments& p,
                                     uint3 group, threadgroup float* stage, int simdgroup,
                                     int lane) {
  const Seat seat = take_seat<N>(batch_index(p.batch, group), simdgroup, lane);
  const Line b = line_of(open_input(b_in, out, p.batch, p.b, seat.matrix), seat.row);
  const Line x = line_of(open_window(out, p.batch, p.x, seat.matrix), seat.row);
  float next = get(b, 0);
  load_block<N>(stage + seat.block, open_input(l, out, p.batch, p.l, seat.matrix), seat.row);
  simdgroup_barrier(mem_flags::mem_threadgroup);

  const threadgroup float* mine = stage + seat.block + seat.row * (N + kPadding);
  const float reciprocal = reciprocal_of(mine[seat.row], p.unit_diagonal);
  float row[N];
  read_row<N>(row, mine);
  NO_UNROLL
  for (int col = 0; col < p.x.cols; ++col) {
    const float value = next;
    next = get(b, col + 1);
    put(out, x, col, solve_vector<N>(row, reciprocal, value, p.x.rows, lane));
  }
}

METAL_FUNC void solve_small(const device float* l, const device float* b_in, device float* out,
                            const constant SolveSmallArguments& p, uint3 group,
                            threadgroup float* stage, int simdgroup, int lane) {
  if (p.width == 4) solve_small_of_width<4>(l, b_in, out, p, group, stage, simdgroup, lane);
  if (p.width == 8) solve_small_of_width<8>(l, b_in, out, p, group, stage, simdgroup, lane);
  if (p.width == 16) solve_small_of_width<16>(l, b_in, out, p, group, stage, simdgroup, lane);
  if (p.width == 32) solve_small_of_width<32>(l, b_in, out, p, group, stage, simdgroup, lane);
}

}  // namespace chol

KERNEL(solve_small, solve_small, kSmallThreads, kSmallSimdgroups* kBlockFloats);
