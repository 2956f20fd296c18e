// C = S + sign A B^T for any strides and triangles, in float32 throughout: the updates of a
// triangular solve, and the products inside inverses and derivatives.
//
// A and B are only read. A threadgroup owns one tile of S and C and, if the result is mirrored,
// that tile's image. Work on zero tiles is skipped.
//
// Budget: 10 KB of threadgroup memory.

#include "product/product.h"

namespace chol {

struct GemmArguments {
  Batch batch;
  View a;
  View b;
  View s;
  View c;
  float sign;
  bool mirrored;  // whether the lower triangle is written above the diagonal too
  // If not zero, each so many columns of A and B make a product of their own, c.rows below the
  // last.
  int split_depth;
};

METAL_FUNC void gemm(const device float* a, const device float* b, const device float* s,
                     device float* c, const constant GemmArguments& p, uint3 group,
                     threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const int rows = ceil_div(p.c.rows, kTile);
  const int cols = ceil_div(p.c.cols, kTile);
  const int split = p.split_depth > 0 ? int(group.x) / (rows * cols) : 0;
  const Place place = any_tile(int(group.x) - split * rows * cols, rows, cols);
  const int top = place.row * kTile;
  const int left = place.col * kTile;

  Window dst = corner(open_window(c, p.batch, p.c, matrix), top, left);
  dst.offset += long(split) * p.c.rows * dst.row_stride;
  TileMma mma(static_cast<ushort>(simdgroup), static_cast<ushort>(lane));
  if (dst.above || dst.diagonal + kTile > 0) {
    Window a_columns = corner(open_input(a, c, p.batch, p.a, matrix), top, split * p.split_depth);
    const Window b_columns =
        corner(open_input(b, c, p.batch, p.b, matrix), left, split * p.split_depth);
    if (p.split_depth > 0) a_columns.cols = min(a_columns.cols, p.split_depth);
    multiply_windows</*AnyLayout=*/true, /*Ahead=*/true>(mma, a_columns, b_columns, stage,
                                                         simdgroup, lane);
  }
  float held[kHeldRows * kHeldCols];
  add_product(held, corner(open_input(s, c, p.batch, p.s, matrix), top, left), p.sign, mma);
  if (!p.mirrored) {
    store_held(c, dst, held, mma);
    return;
  }
  UNROLL
  for (int i = 0; i < kHeldRows; ++i) {
    put_mirrored_run<kHeldCols, kHeldGap>(c, held_corner(mma, dst, i), held + i * kHeldCols);
  }
}

}  // namespace chol

KERNEL(gemm, gemm, kTileThreads, kProductFloats);
