// What the kernels of a large pivoted factor share. In each, a threadgroup of four simdgroups owns
// a block of 32 rows.
//
// Between dispatches, `diagonal` holds a Diagonal for each row, and `candidates` a packed Candidate
// for each block, with the limit on noise as its fourth float. Both are row-major.
#pragma once

#include "pivoted/pivot.h"

namespace chol {

constant constexpr int kCandidateFloats = 4 * kTileSimdgroups;

// The best of all blocks. Every threadgroup works this out for itself, which saves a dispatch.
METAL_FUNC Candidate best_of_blocks(Window candidates, threadgroup float* stage, int simdgroup,
                                    int lane) {
  const device float4* packed =
      reinterpret_cast<const device float4*>(candidates.base + candidates.offset);
  Candidate best = no_candidate();
  NO_UNROLL
  for (int first = simdgroup * kLanes + lane; first < candidates.rows; first += 4 * kTileThreads) {
    UNROLL
    for (int i = 0; i < 4; ++i) {
      const int block = min(first + i * kTileThreads, candidates.rows - 1);
      best = better(best, unpack_candidate(packed[block]));
    }
  }
  return best_in_threadgroup<kTileSimdgroups>(best, stage, simdgroup, lane);
}

METAL_FUNC float limit_of(Window candidates) {
  return get(line_of(candidates, 0), 3);
}

// For one simdgroup, whose lanes have the block's rows.
METAL_FUNC void put_candidate(device float* out, Window candidates, int block, Candidate mine,
                              float limit, int lane) {
  const Candidate best = best_across<kLanes>(mine);
  device float4* packed = reinterpret_cast<device float4*>(out + candidates.offset);
  if (lane == 0) packed[block] = pack_candidate(best, limit);
}

// This block's part in a result of rank 0 whose factor is all `value`.
METAL_FUNC void clear_result(device float* out, Window f, device int* pivots, device int* rank,
                             float value, long matrix, int block, int simdgroup, int lane) {
  const int top = block * kBlock;
  const int bottom = min(top + kBlock, f.rows);
  NO_UNROLL
  for (int row = top + simdgroup; row < bottom; row += kTileSimdgroups) {
    device float* entries = out + line_of(f, row).offset;
    NO_UNROLL
    for (int col = lane; col < f.cols; col += kLanes) entries[col] = value;
  }
  if (simdgroup == 0 && top + lane < f.cols) pivots[matrix * f.cols + top + lane] = -1;
  if (simdgroup == 0 && top + lane == 0) rank[matrix] = 0;
}

}  // namespace chol
