// L X = B for n from 33 to 64 and a few columns, with one simdgroup per system:
//   L00 X0 = B0,  L11 X1 = B1 - L10 X0
// As in the factorization of these sizes, L11 is a whole block and L00 has the other n - 32 rows.
//
// Budget: 9 KB of threadgroup memory.

#include "common/lanes.h"

namespace chol {

struct SolveMediumArguments {
  Batch batch;
  View l;
  View b;
  View x;
  bool unit_diagonal;
};

// As many as fit the padding of a block.
enum : int { kMediumColumns = 4 };

METAL_FUNC void solve_medium(const device float* l_in, const device float* b_in, device float* out,
                             const constant SolveMediumArguments& p, uint3 group,
                             threadgroup float* stage, int simdgroup, int lane) {
  const Seat seat = take_seat<kBlock>(batch_index(p.batch, group), simdgroup, lane);
  if (seat.matrix >= p.batch.count) return;
  const Window l = as_full(open_input(l_in, out, p.batch, p.l, seat.matrix));
  const Window b = open_input(b_in, out, p.batch, p.b, seat.matrix);
  const Window x = open_window(out, p.batch, p.x, seat.matrix);
  const int lead = l.rows - kBlock;
  threadgroup float* block = stage + seat.block;
  threadgroup float* mine = block + lane * kPitch;
  // The padding holds this lane's row of B0, and then of X0, and then of B1 - L10 X0.
  threadgroup float* side = mine + kBlock;
  float b0[kMediumColumns];
  float b1[kMediumColumns];
  get_each<kMediumColumns, 2>(b0, line_of(b, lane));
  get_each<kMediumColumns, 2>(b1, line_of(b, lead + lane));

  // Blocks 00, 10 and 11 in turn.
  NO_UNROLL
  for (int step = 0; step < 3; ++step) {
    Window view = corner(l, step == 0 ? 0 : lead, step == 2 ? lead : 0);
    view.rows = step == 0 ? lead : int(kBlock);
    view.cols = step == 2 ? int(kBlock) : lead;
    load_ragged_block<kBlock, /*Shortcut=*/true>(block, view, unhoisted(lane, view.rows));
    if (step == 0) write_row<kMediumColumns>(side, b0);
    simdgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
    float row[kBlock];
    read_row<kBlock>(row, mine);
    const float reciprocal = reciprocal_of(mine[lane], p.unit_diagonal);
    NO_UNROLL
    for (int col = 0; col < x.cols; ++col) {
      if (step == 1) {
        const float given = col == 0 ? b1[0] : col == 1 ? b1[1] : col == 2 ? b1[2] : b1[3];
        side[col] = given - dot_across(row, lane < lead ? side[col] : 0.0f, lead);
        continue;
      }
      float value = side[col];
      solve_vectors<kBlock>(&value, row, reciprocal, view.rows, lane);
      side[col] = value;
      if (lane < view.rows) put(out, line_of(x, step == 0 ? lane : lead + lane), col, value);
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }
}

}  // namespace chol

KERNEL(solve_medium, kSmallThreads, seated_floats(kBlock));
