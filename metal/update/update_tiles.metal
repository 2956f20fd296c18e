// The last step of an update by products, in one pass. Strip j of M is
//   L(:, j) + L(:, j) E(j) + sign W(j) B(j)^T,
// where E(j) is lower triangular, and W(j) counts only under the strip's diagonal block.
//
// A threadgroup owns one lower tile of M.
//
// Budget: 10 KB of threadgroup memory.

#include "product/product.h"

namespace chol {

struct UpdateTilesArguments {
  Batch batch;
  View l;
  View verdict;  // if this one entry is NaN, M is left to reflections
  // The rest are row-major, with each strip's matrix below the last.
  View e;  // transposed, with its zeros
  View w;  // the first, from the second strip's rows on
  View b;
  View m;
  // W(j) is not read in the rows of the strips up to j. If `overlap` is a strip's width, those rows
  // are not stored, and each W is that much shorter than the last. If it is zero, all are stored.
  int overlap;
  float sign;
};

template <Layout Of>
METAL_FUNC void update_tiles(const device float* l_buffer, const device float* verdict,
                             const device float* e_buffer, const device float* w_buffer,
                             const device float* b_buffer, device float* out,
                             const constant UpdateTilesArguments& p, uint3 group,
                             threadgroup float* stage, int simdgroup, int lane) {
  constexpr Layout kOwn = result_layout(Of);
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  if (isnan(verdict[open_window(verdict, p.batch, p.verdict, matrix).offset])) return;
  const Place place = lower_tile(int(group.x), ceil_div(p.m.rows, kTile));
  const int top = place.row * kTile;
  const int left = place.col * kTile;
  const int width = p.e.cols;
  const int strip = left / width;

  TileMma<kOwn, kOwn> below(static_cast<ushort>(simdgroup), static_cast<ushort>(lane));
  if (top >= (strip + 1) * width) {
    Window w = tile_of(open_window(w_buffer, p.batch, p.w, matrix, kOwn), top - width, 0);
    w.offset += (strip * p.w.rows - triangle_number(strip) * p.overlap) * w.row_stride;
    multiply_windows<kOwn, kOwn, true>(
        below, w, tile_of(open_window(b_buffer, p.batch, p.b, matrix, kOwn), left, 0), stage,
        simdgroup, lane);
  }
  TileMma<Of, kWholeRows> mma(static_cast<ushort>(simdgroup), static_cast<ushort>(lane));
  UNROLL
  for (short i = 0; i < HeldTile::kLines * HeldTile::kRun; ++i) {
    mma.Ctile.val_frags[i / 2][i % 2] = p.sign * below.Ctile.val_frags[i / 2][i % 2];
  }
  const Window l = corner(as_lower(open_window(l_buffer, p.batch, p.l, matrix, Of)), top, left);
  const Window e = open_window(e_buffer, p.batch, p.e, matrix, kWholeRows);
  multiply_windows<Of, kWholeRows, true>(mma, l, tile_of(e, left, left - strip * width), stage,
                                         simdgroup, lane);
  const Place at = held_place(simdgroup, lane);
  HeldTile tile;
  tile.load_clamped(as_full(l), at);
  tile.add(mma, 1.0f);
  tile.store_device(out, corner(as_lower(open_window(out, p.batch, p.m, matrix, kOwn)), top, left),
                    at);
}

}  // namespace chol

KERNEL(update_tiles<{kWholeRows, kRows, kColumns, kStrided}>, kTileThreads, kProductFloats);
