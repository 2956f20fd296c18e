// A step of the factorization in one dispatch, for a matrix with too few tiles to fill the GPU.
// With P the last step's columns, D the next diagonal tile and T the tiles under it:
//   T -= P P^T,  L L^T = D,  X = T L^-T,  and the strip's later diagonal tiles lose X X^T.
//
// A threadgroup owns one tile under the diagonal. Those of T each factor D for themselves, so none
// waits for another, and each also owns the diagonal tile in its row. The others only take off P.
// Since they all read D, L replaces it a step late: the first threadgroup factors the last step's D
// once more. The last step has one tile in T, whose threadgroup stores L itself.
//
// Budget: 18 KB of threadgroup memory.

#include "factor/tile.h"
#include "product/product.h"

namespace chol {

struct FusedStepArguments {
  Batch batch;
  Factoring factoring;
  // These four start in D's row, and reach the last.
  View previous;   // P
  View tiles;      // from D's column, as far as P is taken off
  View diagonals;  // from D's column to the strip's edge
  View l;          // takes the place of both
  View late_d;     // the last step's D, or no columns
  View late_l;
};

// A half of D, and the same half of T under it, is a row for each thread.
constant constexpr int kFusedStepFloats = kTileSimdgroups * kBlockFloats;

template <Layout Of>
METAL_FUNC void fused_step(const device float* tiles, const device float* diagonals,
                           const device float* late_d, device float* out, device int* info,
                           const constant FusedStepArguments& p, uint3 group,
                           threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count || is_settled(p.factoring, info, matrix)) return;
  const Place place = lower_tile(int(group.x), ceil_div(p.tiles.cols, kTile));
  const int top = place.row * kTile;
  const int left = place.col * kTile;
  const bool is_late = top == 0;
  if (is_late ? p.late_d.cols == 0 : top == left) return;

  const Place at = held_place(simdgroup, lane);
  const ushort simd = static_cast<ushort>(simdgroup);
  const Layout result = result_layout(Of);
  const Window l = open_window(out, p.batch, is_late ? p.late_l : p.l, matrix, result);
  HeldHalf t0 = {}, t1 = {};
  if (!is_late) {
    FactorMma<Of> mma(simd, static_cast<ushort>(lane));
    multiply_factor_rows<Of, true>(mma, open_window(out, p.batch, p.previous, matrix, result), top,
                                   left, stage, simdgroup, lane);
    const Window s = tile_of(open_input(tiles, out, p.batch, p.tiles, matrix, Of), top, left);
    t0.load_device(s, at);
    t1.load_device(corner(s, 0, kBlock), at);
    t0.add(mma, -1.0f);
    t1.add(mma, -1.0f, kBlock);
  }
  if (left > 0) {
    t0.store_device(out, tile_of(l, top, left), at);
    return t1.store_device(out, tile_of(l, top, left + kBlock), at);
  }

  const Window d = as_full(open_input(is_late ? late_d : diagonals, out, p.batch,
                                      is_late ? p.late_d : p.diagonals, matrix, Of));
  threadgroup float* l10 = stage + kBlockFloats;
  threadgroup float* x = stage + 2 * kBlockFloats;
  HeldHalf d0;
  d0.load_device(d, at);
  t0.store_threadgroup(x, at);
  d0.store_threadgroup(stage, at);
  // In the second half, D11 takes L10's place, and `t1` keeps the first half of X.
  NO_UNROLL
  for (int side = 0; side < 2; ++side) {
    threadgroup float* block = stage + side * kBlockFloats;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    const float pivot = factor_columns(block, kBlock, simdgroup + side < kTileSimdgroups,
                                       simdgroup * kLanes + lane);
    if (simdgroup == 0) {
      const float root = root_of_pivot(pivot, kNoSlack);
      block[lane * kPitch + lane] = root;
      // A pivot that is merely out of range must fail the later tiles too.
      if (isnan(root)) x[lane] = NAN;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    HeldHalf solved;
    if (is_late || l.rows <= 2 * kTile) {
      solved.load_threadgroup(stage, at);
      solved.store_device(out, corner(as_lower(l), 0, side * kBlock), at);
    }
    solved.load_threadgroup(x, at);
    if (!is_late) solved.store_device(out, tile_of(l, top, side * kBlock), at);
    if (side == 1) break;

    SliceMma<kTile, kBlock> t_mma(simd, static_cast<ushort>(lane));
    SliceMma<kBlock, kBlock> d_mma(simd, static_cast<ushort>(lane));
    multiply_blocks(t_mma, x, l10);
    t1.add(t_mma, -1.0f);
    HeldBlock d11;
    d11.load_device(corner(d, kBlock, kBlock), at);
    multiply_blocks(d_mma, l10, l10);
    d11.add(d_mma, -1.0f);
    solved.load_threadgroup(x, at);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    t1.store_threadgroup(x, at);
    d11.store_threadgroup(l10, at);
    t1 = solved;
  }
  if (is_late || top >= l.cols) return;

  HeldTile later;
  later.load_device(corner(d, top, top), at);
  t1.store_threadgroup(stage, at);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  SliceMma<kTile, kTile> mma(simd, static_cast<ushort>(lane));
  NO_UNROLL
  for (int side = 2 * kBlockFloats; side >= 0; side -= 2 * kBlockFloats) {
    multiply_blocks(mma, stage + side, stage + side);
  }
  later.add(mma, -1.0f);
  later.store_device(out, tile_of(l, top, top), at);
}

}  // namespace chol

KERNEL(fused_step<{kWholeRows, kRows, kStrided}>, kTileThreads, kFusedStepFloats);
