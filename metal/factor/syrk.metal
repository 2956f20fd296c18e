// A11 -= L10 L10^T inside a strip, on lower tiles, with look-ahead: the threadgroup that
// updates the next diagonal tile goes on to factor it while the others finish.
//
// L10 is only read. A threadgroup owns one tile of A11.
//
// Budget: 14 KB of threadgroup memory.

#include "factor/diagonal.h"
#include "product/product.h"

namespace chol {

struct SyrkArguments {
  Batch batch;
  Factoring factoring;
  View l10;
  View a11;  // up to the strip's edge or, left-looking, one tile wide
  View l11;  // takes its place
};

static_assert(kProductFloats <= kLowerTileFloats, "the diagonal tile takes over the stage");

template <Layout Of>
METAL_FUNC void syrk(const device float* l10, const device float* a11,
                     const device float* last_entry, device float* l11, device int* info,
                     const constant SyrkArguments& p, uint3 group, threadgroup float* stage,
                     int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count || is_settled(p.factoring, info, matrix)) return;
  const Place place = lower_tile(int(group.x), ceil_div(p.l11.cols, kTile));
  const int top = place.row * kTile;
  const int left = place.col * kTile;

  FactorMma<Of> mma(static_cast<ushort>(simdgroup), static_cast<ushort>(lane));
  multiply_factor_rows<Of, true>(mma,
                                 open_input(l10, l11, p.batch, p.l10, matrix, result_layout(Of)),
                                 top, left, stage, simdgroup, lane);
  const Place at = held_place(simdgroup, lane);
  HeldTile tile;
  tile.load_clamped(tile_of(open_input(a11, l11, p.batch, p.a11, matrix, Of), top, left), at);
  tile.add(mma, -1.0f);
  if (!is_whole(Of)) threadgroup_barrier(mem_flags::mem_device);

  const Window dst = open_window(l11, p.batch, p.l11, matrix, result_layout(Of));
  if (group.x > 0) return tile.store_device(l11, tile_of(dst, top, left), at);
  finish_diagonal(tile, last_entry, l11, info, p.batch, p.factoring, matrix, dst, stage, simdgroup,
                  lane);
}

}  // namespace chol

KERNEL(syrk<{kWholeRows, kWholeColumns, kRows, kStrided}>, kTileThreads, kLowerTileFloats);
