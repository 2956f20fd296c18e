// X L^T = B for the rows under a factored diagonal tile L:
//   X0 = B0 L00^-T,  B1 -= X0 L10^T,  X1 = B1 L11^-T
//
// Every threadgroup reads L, and owns 64 rows of B and X. Each of those three phases needs only
// half of B and one block of L in threadgroup memory. The rest waits in registers.
//
// Budget: 14 KB of threadgroup memory.

#include "factor/tile.h"

namespace chol {

struct TrsmArguments {
  Batch batch;
  Factoring factoring;
  View l;
  View b;
  View x;
};

template <Layout Of>
METAL_FUNC void trsm(const device float* b_in, device float* out, device int* info,
                     const constant TrsmArguments& p, uint3 group, threadgroup float* stage,
                     int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count || is_settled(p.factoring, info, matrix)) return;
  const int top = int(group.x) * kTile;
  const Place at = held_place(simdgroup, lane);
  Window l = as_full(open_window(out, p.batch, p.l, matrix, result_layout(Of)));
  Window b = tile_of(open_input(b_in, out, p.batch, p.b, matrix, Of), top, 0);
  l.rows = l.cols = b.cols = kTile;  // only B's rows have an edge
  HeldHalf b0, b1;
  HeldBlock l00, l10, l11;
  l00.load_clamped(l, at);
  b0.load_clamped(b, at);
  const int own_row = simdgroup / 2 * kBlock + lane;
  const float reciprocal = reciprocal_of(get(line_of(l, own_row), own_row), false);
  l10.load_clamped(corner(l, kBlock, 0), at);
  l11.load_clamped(corner(l, kBlock, kBlock), at);
  b1.load_clamped(corner(b, 0, kBlock), at);

  const Window x = tile_of(open_window(out, p.batch, p.x, matrix, result_layout(Of)), top, 0);
  threadgroup float* l_block = stage + 2 * kBlockFloats;
  b0.store_threadgroup(stage, at);
  l00.store_threadgroup(l_block, at);
  if (!is_whole(Of)) threadgroup_barrier(mem_flags::mem_device);
  // Two simdgroups substitute in the first half, and the other two in the second.
  NO_UNROLL
  for (int side = 0; side < 2; ++side) {
    if (simdgroup == 2 * side) l_block[lane * kPitch + kBlock] = reciprocal;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (simdgroup / 2 == side) {
      substitute_staged_row(stage + (simdgroup % 2 * kBlock + lane) * kPitch, l_block, kBlock);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    HeldHalf solved;
    solved.load_threadgroup(stage, at);
    solved.store_device(out, corner(x, 0, side * kBlock), at);
    if (side == 1) return;

    l10.store_threadgroup(l_block, at);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    SliceMma<kTile, kBlock> mma(static_cast<ushort>(simdgroup), static_cast<ushort>(lane));
    multiply_blocks(mma, stage, l_block);
    b1.add(mma, -1.0f);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    b1.store_threadgroup(stage, at);
    l11.store_threadgroup(l_block, at);
  }
}

}  // namespace chol

KERNEL(trsm<{kWholeRows, kWholeColumns, kRows, kStrided}>, kTileThreads, kLowerTileFloats);
