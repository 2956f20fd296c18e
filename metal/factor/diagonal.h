// The step that every diagonal tile takes: factor it, store it and, if it is the matrix's last,
// give the verdict on the whole.
//
// A failed pivot leaves NaN on the diagonal, and that NaN spreads to every later diagonal tile. So
// the last tile knows of any failure, and only then looks back for the first. It alone writes info.
#pragma once

#include "factor/tile.h"

namespace chol {

// Every simdgroup works this out for itself, which saves a barrier.
METAL_FUNC int judge_factor(const threadgroup float* tile, Window dst, int order, int lane) {
  const int before = order - dst.rows;
  int verdict = kAllPositive;
  NO_UNROLL
  for (int i = lane; i < dst.rows; i += kLanes) {
    verdict = min(verdict, verdict_on(tile[lower_tile_offset(i, i)], before + i));
  }
  verdict = simd_min(verdict);
  if (!has_failed(verdict)) return verdict;
  NO_UNROLL
  for (int i = lane; i < before; i += kLanes) {
    const long at = dst.offset - (before - i) * (dst.row_stride + dst.col_stride);
    verdict = min(verdict, verdict_on(dst.base[at], i));
  }
  return simd_min(verdict);
}

// `tile` is the updated tile. `dst` starts at that tile and reaches the matrix's last row.
METAL_FUNC void finish_diagonal(thread HeldTile& tile, const device float* last_entry,
                                device float* out, device int* info, const constant Batch& batch,
                                const constant Factoring& factoring, long matrix, Window dst,
                                threadgroup float* stage, int simdgroup, int lane) {
  const Place at = held_place(simdgroup, lane);
  const bool is_last = dst.rows <= kTile;
  float slack = kNoSlack;
  if (is_last) {
    slack = last_pivot_slack(factoring.slack,
                             open_input(last_entry, out, batch, factoring.slack.entry, matrix));
  }
  tile.store_threadgroup(stage, at);
  factor_tile(stage, dst.rows, slack, int(matrix & (kTileSimdgroups - 1)), simdgroup, lane);

  // Every thread has read info, in is_settled, before one writes it.
  if (is_last) threadgroup_barrier(mem_flags::mem_device);
  const int verdict = is_last ? judge_factor(stage, dst, factoring.order, lane) : kAllPositive;
  if (is_last && simdgroup == 0 && lane == 0) info[matrix] = info_of(verdict);
  tile.load_threadgroup(stage, at);
  if (has_failed(verdict)) tile.fill(NAN);
  tile.store_device(out, as_lower(dst), at);
}

}  // namespace chol
