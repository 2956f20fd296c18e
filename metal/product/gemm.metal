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
  int partial_depth;
};

// With whole operands, S and C are whole and row-major, and neither is a triangle.
template <Layout A, Layout B>
METAL_FUNC void gemm(const device float* a, const device float* b, const device float* s,
                     device float* c, const constant GemmArguments& p, uint3 group,
                     threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const Layout result = is_whole(A) ? kWholeRows : kStrided;
  const int rows = ceil_div(p.c.rows, kTile);
  const int cols = ceil_div(p.c.cols, kTile);
  const int split = int(group.x / uint(rows * cols));
  const Place place = any_tile(int(group.x) - split * rows * cols, rows, cols);
  const int top = place.row * kTile;
  const int left = place.col * kTile;

  TileMma<A, B> mma(static_cast<ushort>(simdgroup), static_cast<ushort>(lane));
  if (is_whole(A) || p.c.above || p.c.diagonal + top + kTile > left) {
    const int first = split * p.partial_depth;
    Window a_columns = corner(open_input(a, c, p.batch, p.a, matrix, A), top, first);
    const Window b_columns = corner(open_input(b, c, p.batch, p.b, matrix, B), left, first);
    if (p.partial_depth > 0) a_columns.cols = min(a_columns.cols, p.partial_depth);
    multiply_windows<A, B, true>(mma, a_columns, b_columns, stage, simdgroup, lane);
  }
  const Place at = held_place(simdgroup, lane);
  HeldTile tile = {};
  if (p.s.rows > 0) {
    tile.load_device(corner(open_input(s, c, p.batch, p.s, matrix, result), top, left), at);
  }
  tile.add(mma, p.sign);

  Window dst = corner(open_window(c, p.batch, p.c, matrix, result), top, left);
  dst.offset += long(split) * p.c.rows * dst.row_stride;
  if (is_whole(A)) dst = as_full(dst);
  if (!is_whole(A) && p.mirrored) {
    UNROLL
    for (int i = 0; i < HeldTile::kLines; ++i) {
      put_mirrored_run<HeldTile::kRun, kHeldGap>(c, corner(dst, at.row + i * kHeldGap, at.col),
                                                 tile.runs[i]);
    }
  } else {
    tile.store_device(c, dst, at);
  }
}

}  // namespace chol

KERNEL(gemm<{kWholeRows, kWholeColumns}, {kWholeRows, kWholeColumns}>, kTileThreads,
       kProductFloats);
KERNEL(gemm<{kRows, kColumns}, {kRows, kColumns}>, kTileThreads, kProductFloats);
KERNEL(gemm<kStrided, kStrided>, kTileThreads, kProductFloats);
