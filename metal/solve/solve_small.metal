// L X = B for n <= 32 and a few columns, with N lanes per system.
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
  bool unit_diagonal;
};

template <int N, Layout Of>
METAL_FUNC void solve_small(const device float* l, const device float* b_in, device float* out,
                            const constant SolveSmallArguments& p, uint3 group,
                            threadgroup float* stage, int simdgroup, int lane) {
  const Seat seat = take_seat<N>(batch_index(p.batch, group), simdgroup, lane);
  const Line b = line_of(open_input(b_in, out, p.batch, p.b, seat.matrix), seat.row);
  const Line x = line_of(open_window(out, p.batch, p.x, seat.matrix), seat.row);
  float next = get(b, 0);
  // A seat past the end of the batch repeats the last matrix, so that its loads need no mask.
  const Window given = open_input(l, out, p.batch, p.l, min(seat.matrix, p.batch.count - 1), Of);
  load_block<N, N, /*Shortcut=*/true>(stage + seat.block, as_cheapest(given), seat.row);
  simdgroup_barrier(mem_flags::mem_threadgroup);

  const threadgroup float* mine = stage + seat.block + seat.row * (N + kPadding);
  const float reciprocal = reciprocal_of(mine[seat.row], p.unit_diagonal);
  float row[N];
  read_row<N>(row, mine);
  NO_UNROLL
  for (int col = 0; col < p.x.cols; ++col) {
    float value = next;
    next = get(b, col + 1);
    solve_vectors<N>(&value, row, reciprocal, p.x.rows, lane);
    put(out, x, col, value);
  }
}

}  // namespace chol

KERNEL(solve_small<{16, 32}, {kWholeRows, kStrided}>, kSmallThreads, seated_floats(kBlock));
