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
  for (int i = lane; i < dst.rows; i += kLanes) {
    verdict = min(verdict, verdict_on(tile[lower_tile_offset(i, i)], before + i));
  }
  verdict = simd_min(verdict);
  if (!has_failed(verdict)) return verdict;
  for (int i = lane; i < before; i += kLanes) {
    const long at = dst.offset - (before - i) * (dst.row_stride + dst.col_stride);
    verdict = min(verdict, verdict_on(dst.base[at], i));
  }
  return simd_min(verdict);
}

// `tile` holds the updated lower tile. `dst` starts at that tile and reaches the matrix's last row.
METAL_FUNC void finish_diagonal(device float* out, device int* info,
                                const constant Factoring& factoring, Window last_entry, long matrix,
                                Window dst, threadgroup float* tile, int simdgroup, int lane) {
  const bool is_last = dst.rows <= kTile;
  const float slack = is_last ? last_pivot_slack(factoring.slack, last_entry) : kNoSlack;
  factor_tile(tile, dst.rows, slack, int(matrix % kTileSimdgroups), simdgroup, lane);

  // Every thread has read info, in is_settled, before one writes it.
  if (is_last) threadgroup_barrier(mem_flags::mem_device);
  const int verdict = is_last ? judge_factor(tile, dst, factoring.order, lane) : kAllPositive;
  if (is_last && simdgroup == 0 && lane == 0) info[matrix] = info_of(verdict);
  const Window block = block_of(dst, simdgroup);
  if (has_failed(verdict) || is_above_diagonal(simdgroup)) {
    fill_block<kBlock>(out, block, NAN, lane);  // `dst` is zero above the diagonal
  } else {
    store_block<kBlock>(out, block, tile + lower_block_offset(simdgroup), lane);
  }
}

}  // namespace chol
