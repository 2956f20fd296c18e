// A22 -= L21 L21^T beyond a finished strip, in place, on lower tiles: nearly all the arithmetic of
// a large factorization, on steel's loader and multiplier.
//
// L21 is only read. A threadgroup owns one tile of A22.
//
// Budget: 10 KB of threadgroup memory.

#include "common/verdict.h"
#include "product/product.h"

namespace chol {

struct TrailingArguments {
  Batch batch;
  Factoring factoring;
  View l21;  // row-major, with a whole number of tiles for columns
  View a22;
  View l22;  // takes its place
};

template <Layout Of>
METAL_FUNC void trailing(const device float* a22, device float* l, device int* info,
                         const constant TrailingArguments& p, uint3 group, threadgroup float* stage,
                         int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count || is_settled(p.factoring, info, matrix)) return;
  const Place place = lower_tile(int(group.x), ceil_div(p.l22.cols, kTile));
  const int top = place.row * kTile;
  const int left = place.col * kTile;

  FactorMma<Of> mma(static_cast<ushort>(simdgroup), static_cast<ushort>(lane));
  multiply_factor_rows<Of, false>(mma, open_window(l, p.batch, p.l21, matrix, result_layout(Of)),
                                  top, left, stage, simdgroup, lane);
  const Place at = held_place(simdgroup, lane);
  HeldTile tile;
  tile.load_clamped(tile_of(open_input(a22, l, p.batch, p.a22, matrix, Of), top, left), at);
  tile.add(mma, -1.0f);
  if (!is_whole(Of)) threadgroup_barrier(mem_flags::mem_device);
  const Window dst = open_window(l, p.batch, p.l22, matrix, result_layout(Of));
  tile.store_device(l, tile_of(dst, top, left), at);
}

}  // namespace chol

KERNEL(trailing<{kWholeRows, kWholeColumns, kRows, kStrided}>, kTileThreads, kProductFloats);
