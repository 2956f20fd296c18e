// Between two tries of a factorization: L = A + amount I for each matrix that has failed, where the
// amount is its jitter times `scale`. Also keeps `added` up to date.
//
// A threadgroup owns a row of tiles of L. The first owns the matrix's entry of `added`.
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
  BufferNumber added;
  float scale;
  bool is_first;  // whether only the try without jitter has been made
  bool is_last;   // whether no try follows
};

METAL_FUNC void add_jitter(const device float* a, const device float* jitter,
                           const device int* info, device float* l, device float* added,
                           const constant JitterArguments& p, uint3 group, int simdgroup,
                           int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const bool failed = info[matrix] != 0;
  if (!failed && !p.is_first) return;
  const float amount = p.scale * get(line_of(open_window(jitter, p.batch, p.jitter, matrix), 0), 0);
  if (group.x == 0 && simdgroup == 0 && lane == 0) {
    added[matrix] = !failed ? 0.0f : p.is_last ? NAN : amount;
  }
  if (!failed || p.is_last) return;

  const Window from = open_window(a, p.batch, p.a, matrix);
  const Window to = open_window(l, p.batch, p.l, matrix);
  const int top = int(group.x) * kTile;
  for (int row = top + simdgroup; row < min(top + kTile, to.rows); row += kTileSimdgroups) {
    for (int col = lane; col <= row; col += kLanes) {
      put(l, line_of(to, row), col, get(line_of(from, row), col) + (col == row ? amount : 0.0f));
    }
  }
}

}  // namespace chol

[[max_total_threads_per_threadgroup(chol::kTileThreads)]] kernel void cholesky_jitter(
    const device float* a [[buffer(0)]], const device float* jitter [[buffer(1)]],
    const device int* info [[buffer(2)]], device float* l [[buffer(3)]],
    device float* added [[buffer(4)]], const constant chol::JitterArguments& p [[buffer(5)]],
    uint3 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  chol::add_jitter(a, jitter, info, l, added, p, group, int(simdgroup), int(lane));
}
