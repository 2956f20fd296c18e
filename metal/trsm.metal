// X L^T = B for a lower tile L: the rows under a factored diagonal tile or, with B and X viewed
// transposed, 64 rows of a triangular solve.
//
// Every threadgroup reads L, and owns 64 rows of B and X.
#pragma once

#include "tile.h"

namespace chol {

struct TrsmArguments {
  Batch batch;
  View l;
  View b;
  View x;
  View info;  // read only in a retry
  bool retry;
  bool unit_diagonal;
};

METAL_FUNC void trsm(const device float* l_in, const device float* b, const device int* info,
                     device float* x, const constant TrsmArguments& p, uint3 group,
                     threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count || (p.retry && info[matrix] == 0)) return;
  const int top = int(group.x) * kTile;
  const Window src = corner(open_input(b, x, p.batch, p.b, matrix), top, 0);
  const Window dst = corner(open_window(x, p.batch, p.x, matrix), top, 0);
  threadgroup float* l = stage + kFullTileFloats;
  threadgroup float* block = stage + simdgroup * kBlockFloats;

  float values[kBlock];
  fetch_block<kBlock>(values, block_of(src, simdgroup), lane);
  load_lower_tile(l, open_input(l_in, x, p.batch, p.l, matrix), simdgroup, lane);
  store_reciprocals(l, p.unit_diagonal, simdgroup, lane);
  stash_block<kBlock>(block, values, src, lane);
  solve_tile(stage, l, dst.cols, int((group.x + group.y) % 2), simdgroup, lane);
  store_block<kBlock>(x, block_of(dst, simdgroup), block, lane);
}

}  // namespace chol

[[max_total_threads_per_threadgroup(chol::kTileThreads)]] kernel void cholesky_trsm(
    const device float* l_in [[buffer(0)]], const device float* b [[buffer(1)]],
    const device int* info [[buffer(2)]], device float* x [[buffer(3)]],
    const constant chol::TrsmArguments& p [[buffer(4)]],
    uint3 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  THREADGROUP_ARRAY(float, stage, chol::kFullTileFloats + chol::kLowerTileFloats);
  chol::trsm(l_in, b, info, x, p, group, stage, int(simdgroup), int(lane));
}
