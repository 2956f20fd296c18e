// L00 L00^T = A00 for the first diagonal tile of a strip.
//
// One threadgroup takes
// each matrix, and two of its simdgroups run the pivots.
//
// Budget: 14 KB of threadgroup memory.
#pragma once

#include "diagonal.h"

namespace chol {

struct Potf2Arguments {
  Batch batch;
  Factoring factoring;
  View a;  // both start at the tile, and reach the last row
  View l;
};

METAL_FUNC void potf2(const device float* a, const device float* last_entry, device float* l,
                      device int* info, const constant Potf2Arguments& p, uint3 group,
                      threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count || is_settled(p.factoring, info, matrix)) return;
  load_lower_tile(stage, open_input(a, l, p.batch, p.a, matrix), simdgroup, lane);
  const Window dst = open_window(l, p.batch, p.l, matrix);
  finish_diagonal(l, info, p.factoring,
                  open_input(last_entry, l, p.batch, p.factoring.slack.entry, matrix), matrix, dst,
                  stage, simdgroup, lane);
}

}  // namespace chol

[[max_total_threads_per_threadgroup(chol::kTileThreads)]] kernel void cholesky_potf2(
    const device float* a [[buffer(0)]], const device float* last_entry [[buffer(1)]],
    device float* l [[buffer(2)]], device int* info [[buffer(3)]],
    const constant chol::Potf2Arguments& p [[buffer(4)]],
    uint3 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  THREADGROUP_ARRAY(float, stage, chol::kLowerTileFloats);
  chol::potf2(a, last_entry, l, info, p, group, stage, int(simdgroup), int(lane));
}
