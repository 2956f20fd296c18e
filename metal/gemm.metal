// C = S + sign A B^T for any strides and triangles, in float32 throughout: the updates of a
// triangular solve, and the products inside inverses and derivatives.
//
// A and B are only read. A threadgroup owns one tile of S and C and, if the result is mirrored,
// that tile's image. Work on zero tiles is skipped.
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
};

METAL_FUNC void gemm(const device float* a, const device float* b, const device float* s,
                     device float* c, const constant GemmArguments& p, uint3 group,
                     threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const Place place = any_tile(int(group.x), pieces(p.c.rows, kTile), pieces(p.c.cols, kTile));
  const int top = place.row * kTile;
  const int left = place.col * kTile;

  const Window dst = corner(open_window(c, p.batch, p.c, matrix), top, left);
  TileMma mma(static_cast<ushort>(simdgroup), static_cast<ushort>(lane));
  if (dst.above || dst.diagonal + kTile > 0) {
    multiply_windows(mma, corner(open_input(a, c, p.batch, p.a, matrix), top, 0),
                     corner(open_input(b, c, p.batch, p.b, matrix), left, 0), stage, simdgroup,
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
  THREADGROUP_ARRAY(float, stage, chol::kFullTileFloats);
  chol::gemm(a, b, s, c, p, group, stage, int(simdgroup), int(lane));
}
