// C = S + sign A B^T for any strides and triangles, in float32 throughout: the updates of a
// triangular solve, and the products inside inverses and derivatives.
//
// A and B are only read. A threadgroup owns one tile of S and C and, if the result is mirrored,
// that tile's image. Work on zero tiles is skipped.
//
// Budget: 10 KB of threadgroup memory.
#pragma once

#include "product.h"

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
  int part_depth;
};

METAL_FUNC void gemm(const device float* a, const device float* b, const device float* s,
                     device float* c, const constant GemmArguments& p, uint3 group,
                     threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const int rows = pieces(p.c.rows, kTile);
  const int cols = pieces(p.c.cols, kTile);
  const int part = p.part_depth > 0 ? int(group.x) / (rows * cols) : 0;
  const Place place = any_tile(int(group.x) - part * rows * cols, rows, cols);
  const int top = place.row * kTile;
  const int left = place.col * kTile;

  Window dst = corner(open_window(c, p.batch, p.c, matrix), top, left);
  dst.offset += long(part) * p.c.rows * dst.row_stride;
  TileMma mma(static_cast<ushort>(simdgroup), static_cast<ushort>(lane));
  if (dst.above || dst.diagonal + kTile > 0) {
    Window a_part = corner(open_input(a, c, p.batch, p.a, matrix), top, part * p.part_depth);
    const Window b_part = corner(open_input(b, c, p.batch, p.b, matrix), left, part * p.part_depth);
    if (p.part_depth > 0) a_part.cols = min(a_part.cols, p.part_depth);
    multiply_windows</*AnyLayout=*/true, /*Ahead=*/true>(mma, a_part, b_part, stage, simdgroup,
                                                         lane);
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

[[max_total_threads_per_threadgroup(chol::kTileThreads)]] kernel void cholesky_gemm(
    const device float* a [[buffer(0)]], const device float* b [[buffer(1)]],
    const device float* s [[buffer(2)]], device float* c [[buffer(3)]],
    const constant chol::GemmArguments& p [[buffer(4)]],
    uint3 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  THREADGROUP_ARRAY(float, stage, chol::kProductFloats);
  chol::gemm(a, b, s, c, p, group, stage, int(simdgroup), int(lane));
}
