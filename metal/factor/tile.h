// Factoring 64 x 64 tiles in threadgroup memory, with four simdgroups. All threads of
// the threadgroup must make these calls together.
//
// A lower tile is stored as the blocks 00, 10 and 11, so its left half is one 64 x 32 matrix.
#pragma once

#include "common/held.h"
#include "common/lanes.h"

namespace chol {

static_assert(kTile == 2 * kBlock && kTileSimdgroups == 4 && kBlock == kLanes,
              "a lane takes a row of a block, and a simdgroup a block of a tile");

constant constexpr int kLowerTileFloats = 3 * kBlockFloats;

METAL_FUNC int lower_tile_offset(int row, int col) {
  return (row + col / kBlock * kBlock) * kPitch + col % kBlock;
}

// Finishes four entries of a row, given the 4 x 4 corner on the diagonal above them, which every
// lane factors for itself. Returns the corner's pivot number `wanted`, or else `pivot`.
METAL_FUNC float finish_four(thread float* entries, const threadgroup float* corner_rows,
                             int wanted, float pivot) {
  float d[16];
  UNROLL
  for (int j = 0; j < 4; ++j) read_row<4>(d + 4 * j, corner_rows + j * kPitch);
  UNROLL
  for (int j = 0; j < 4; ++j) {
    const float scale = precise::rsqrt(d[4 * j + j]);
    pivot = j == wanted ? d[4 * j + j] : pivot;
    entries[j] *= scale;
    UNROLL
    for (int k = j + 1; k < 4; ++k) d[4 * k + j] *= scale;
    UNROLL
    for (int k = j + 1; k < 4; ++k) {
      entries[k] = fma(-entries[j], d[4 * k + j], entries[k]);
      UNROLL
      for (int i = k; i < 4; ++i) d[4 * i + k] = fma(-d[4 * i + j], d[4 * k + j], d[4 * i + k]);
    }
  }
  return pivot;
}

// sums[j] += `mine` times row j of `rows`, over Count columns from `left` on.
template <int Count>
METAL_FUNC void add_dots(thread float* sums, const threadgroup float* mine,
                         const threadgroup float* rows, int left) {
  float own[Count];
  read_row<Count>(own, mine + left);
  UNROLL
  for (int j = 0; j < 4; ++j) {
    float theirs[Count];
    read_row<Count>(theirs, rows + j * kPitch + left);
    UNROLL
    for (int k = Count - 1; k >= 0; --k) sums[j] = fma(own[k], theirs[k], sums[j]);
  }
}

// Factors the first `cols` columns of a diagonal block, and solves the blocks under it in the same
// steps. Each thread that `works` has a row of one of them, and gets its pivot if it has one.
//
// It is factor_block for several simdgroups, with each corner passed through its rows' padding,
// which takes a substitution off the serial chain. The rows stay in threadgroup memory, so that
// these are true loops: unrolled, they would not fit Apple's instruction cache.
METAL_FUNC float factor_columns(threadgroup float* block, int cols, bool works, int index) {
  threadgroup float* mine = block + index * kPitch;
  float pivot = 0.0f;
  NO_UNROLL
  for (int first = 0; first < min(cols, int(kBlock)); first += 4) {
    const threadgroup float* corner_rows = block + first * kPitch;
    float entries[4] = {};
    if (works) {
      float sums[4] = {};
      read_row<4>(entries, mine + first);
      int k = first;
      if (k % 8 != 0) add_dots<4>(sums, mine, corner_rows, k -= 4);
      NO_UNROLL
      while (k > 0) add_dots<8>(sums, mine, corner_rows, k -= 8);
      UNROLL
      for (int j = 0; j < 4; ++j) entries[j] -= sums[j];
      write_row<4>(mine + kBlock, entries);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (works) {
      pivot = finish_four(entries, corner_rows + kBlock, index - first, pivot);
      write_row<4>(mine + first, entries);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  return pivot;
}

// L L^T = A in place, for a lower tile with `rows` rows from its top to the end of the matrix:
//   L00 L00^T = A00,  L10 = A10 L00^-T,  A11 -= L10 L10^T,  L11 L11^T = A11.
// `rotation` picks the simdgroups that do all but the product, so that neighbouring threadgroups
// load different parts of a core. Barriers open and close the call.
METAL_FUNC void factor_tile(threadgroup float* tile, int rows, float slack, int rotation,
                            int simdgroup, int lane) {
  const int role = (simdgroup + rotation) & (kTileSimdgroups - 1);
  threadgroup float* l10 = tile + kBlockFloats;
  NO_UNROLL
  for (int left = 0; left < min(rows, int(kTile)); left += kBlock) {
    threadgroup float* block = tile + 2 * left * kPitch;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (left > 0) {
      SliceMma<kBlock, kBlock> mma(static_cast<ushort>(simdgroup), static_cast<ushort>(lane));
      multiply_blocks(mma, l10, l10);
      subtract_product(block, mma);
      threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    const int blocks = left == 0 && rows > kBlock ? 2 : 1;
    const float pivot = factor_columns(block, rows - left, role < blocks, role * kLanes + lane);
    if (role == 0) {
      block[lane * kPitch + lane] =
          root_of_pivot(pivot, left + lane == rows - 1 ? slack : kNoSlack);
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

}  // namespace chol
