// Between two tries of a factorization: L = A + amount I for each matrix that has failed, where the
// amount is the next try's jitter. After the last try, such a matrix becomes NaN.
//
// A threadgroup owns a row of tiles of L.
//
// Budget: 0 KB of threadgroup memory.
#pragma once

#include "tile.h"

namespace chol {

struct JitterArguments {
  Batch batch;
  View a;
  View jitter;
  View info;
  View l;
  int next_try;
  bool gives_up;
};

METAL_FUNC void add_jitter(const device float* a, const device float* jitter,
                           const device int* info, device float* l,
                           const constant JitterArguments& p, uint3 group, int simdgroup,
                           int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count || info[matrix] == 0) return;
  const float amount =
      jitter_of_try(get(line_of(open_window(jitter, p.batch, p.jitter, matrix), 0), 0), p.next_try);
  const Window from = open_window(a, p.batch, p.a, matrix);
  const Window to = open_window(l, p.batch, p.l, matrix);
  const int top = int(group.x) * kTile;
  for (int row = top + simdgroup; row < min(top + kTile, to.rows); row += kTileSimdgroups) {
    for (int col = lane; col <= row; col += kLanes) {
      const float value = get(line_of(from, row), col) + (col == row ? amount : 0.0f);
      put(l, line_of(to, row), col, p.gives_up ? NAN : value);
    }
  }
}

}  // namespace chol

[[max_total_threads_per_threadgroup(chol::kTileThreads)]] kernel void cholesky_jitter(
    const device float* a [[buffer(0)]], const device float* jitter [[buffer(1)]],
    const device int* info [[buffer(2)]], device float* l [[buffer(3)]],
    const constant chol::JitterArguments& p [[buffer(4)]],
    uint3 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  chol::add_jitter(a, jitter, info, l, p, group, int(simdgroup), int(lane));
}
