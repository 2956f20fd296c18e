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

METAL_FUNC void syrk(const device float* l10, const device float* a11,
                     const device float* last_entry, device float* l11, device int* info,
                     const constant SyrkArguments& p, uint3 group, threadgroup float* stage,
                     int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count || is_settled(p.factoring, info, matrix)) return;
  const Place place = lower_tile(int(group.x), ceil_div(p.l11.cols, kTile));
  const int top = place.row * kTile;
  const int left = place.col * kTile;

  const Window panel = open_input(l10, l11, p.batch, p.l10, matrix);
  TileMma mma(static_cast<ushort>(simdgroup), static_cast<ushort>(lane));
  multiply_windows</*AnyLayout=*/false, /*Ahead=*/true>(
      mma, corner(panel, top, 0), corner(panel, left, 0), stage, simdgroup, lane);
  float held[kHeldRows * kHeldCols];
  add_product(held, corner(open_input(a11, l11, p.batch, p.a11, matrix), top, left), -1.0f, mma);

  const Window dst = corner(open_window(l11, p.batch, p.l11, matrix), top, left);
  if (group.x > 0) {
    store_held(l11, dst, held, mma);
    return;
  }
  UNROLL
  for (int i = 0; i < kHeldRows * kHeldCols; ++i) {
    // A lane starts less than kHeldGap into the tile, so these alone tell which block it is in.
    const int row = i / kHeldCols * kHeldGap;
    const int col = run_column<kHeldGap>(i % kHeldCols);
    if (col / kBlock > row / kBlock) continue;
    stage[lower_tile_offset(row, col) + mma.sm * kPitch + mma.sn] = held[i];
  }
  finish_diagonal(l11, info, p.factoring,
                  open_input(last_entry, l11, p.batch, p.factoring.slack.entry, matrix), matrix,
                  dst, stage, simdgroup, lane);
}

}  // namespace chol

KERNEL(syrk, syrk, kTileThreads, kLowerTileFloats);
