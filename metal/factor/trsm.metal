// X L^T = B for a lower tile L: the rows under a factored diagonal tile or, with B and X viewed
// transposed, 64 rows of a triangular solve.
//   X0 = B0 L00^-T,  B1 -= X0 L10^T,  X1 = B1 L11^-T
//
// Every threadgroup reads L, and owns 64 rows of B and X. Each of those three phases needs only
// half of B and one block of L in threadgroup memory. The rest waits in the registers of the
// simdgroup that loaded it.
//
// Budget: 14 KB of threadgroup memory.

#include "factor/tile.h"

namespace chol {

struct TrsmArguments {
  Batch batch;
  View l;
  View b;
  View x;
  View info;  // read only in a retry
  bool retry;
  bool unit_diagonal;
};

METAL_FUNC void trsm(const device float* l_in, const device float* b_in, const device int* info,
                     device float* out, const constant TrsmArguments& p, uint3 group,
                     threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count || (p.retry && info[matrix] == 0)) return;
  const int top = int(group.x) * kTile;
  threadgroup float* block = stage + simdgroup % 2 * kBlockFloats;
  threadgroup float* l_block = stage + 2 * kBlockFloats;

  // A simdgroup brings L's block for a phase in which it has no block of B, if there is one.
  const int l_phase = (simdgroup + 2) % kTileSimdgroups;
  const Window l = corner(with_rubbish_above(open_input(l_in, out, p.batch, p.l, matrix)),
                          min(l_phase, 1) * kBlock, l_phase / 2 * kBlock);
  const Window b = block_of(corner(open_input(b_in, out, p.batch, p.b, matrix), top, 0), simdgroup);
  const bool b_in_fours = moves_in_fours<kBlock>(b);
  const bool l_in_fours = moves_in_fours<kBlock>(l);
  float values[kBlock];
  float l_values[kBlock] = {};
  load_device<kBlock>(values, b, b_in_fours, lane);
  if (l_phase < 3) load_device<kBlock>(l_values, l, l_in_fours, lane);
  const float diagonal = get(line_of(l, lane), lane);
  const Window x = block_of(corner(open_window(out, p.batch, p.x, matrix), top, 0), simdgroup);
  const bool x_in_fours = moves_in_fours<kBlock>(x);
  const float reciprocal = reciprocal_of(diagonal, p.unit_diagonal);

  SliceMma<kTile, kBlock> mma(static_cast<ushort>(simdgroup), static_cast<ushort>(lane));
  NO_UNROLL
  for (int phase = 0; phase < 3; ++phase) {
    const bool is_mine = phase == simdgroup / 2 * 2;
    if (is_mine) store_threadgroup<kBlock>(block, values, b, b_in_fours, lane);
    if (phase == l_phase) {
      store_threadgroup<kBlock>(l_block, l_values, l, l_in_fours, lane);
      l_block[lane * kPitch + kBlock] = reciprocal;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (phase == 1) multiply_blocks(mma, stage, l_block);
    if (phase == 2) {
      subtract_product(stage, mma);
      threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    if (is_mine) {
      read_row<kBlock>(values, block + lane * kPitch);
      substitute_row(values, l_block, kBlock);
      write_row<kBlock>(block + lane * kPitch, values);
      simdgroup_barrier(mem_flags::mem_threadgroup);
      load_threadgroup<kBlock>(values, block, x, x_in_fours, lane);
    }
    if (phase < 2) threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  store_device<kBlock>(out, values, x, x_in_fours, lane);
}

}  // namespace chol

KERNEL(trsm, trsm, kTileThreads, kLowerTileFloats);
