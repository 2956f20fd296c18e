// Factoring 64 x 64 tiles in threadgroup memory, with four simdgroups. All threads of
// the threadgroup must make these calls together.
//
// A lower tile is stored as the blocks 00, 10 and 11, so its left half is one 64 x 32 matrix.
#pragma once

#include "common/lanes.h"

namespace chol {

static_assert(kTile == 2 * kBlock && kTileSimdgroups == 4 && kBlock == kLanes,
              "a simdgroup's number gives its block as row + 2 * column, and a lane takes a row");

constant constexpr int kLowerTileFloats = 3 * kBlockFloats;

// The block of a tile that a simdgroup moves: 00, 10, 01 or 11.
METAL_FUNC Window block_of(Window tile, int simdgroup) {
  return corner(tile, simdgroup % 2 * kBlock, simdgroup / 2 * kBlock);
}

METAL_FUNC bool is_above_diagonal(int simdgroup) {
  return simdgroup == 2;
}

METAL_FUNC int lower_block_offset(int simdgroup) {
  return min(simdgroup, 2) * kBlockFloats;
}

METAL_FUNC int lower_tile_offset(int row, int col) {
  return (row + col / kBlock * kBlock) * kPitch + col % kBlock;
}

METAL_FUNC void load_lower_tile(threadgroup float* tile, Window w, int simdgroup, int lane) {
  if (is_above_diagonal(simdgroup)) return;
  threadgroup float* block = tile + lower_block_offset(simdgroup);
  load_block<kBlock>(block, block_of(with_rubbish_above(w), simdgroup), lane);
}

// For A B^T on 2 x 2 simdgroups, from blocks in threadgroup memory.
template <int Rows, int Cols>
using SliceMma =
    mlx::steel::BlockMMA<float, float, Rows, Cols, kSlice, 2, 2, false, true, kPitch, kPitch>;

// mma += A B^T over a block's columns. This is a true loop: in a short dispatch, straight-line code
// waits longer for its instructions than it takes to run.
template <typename Mma>
METAL_FUNC void multiply_blocks(thread Mma& mma, const threadgroup float* a,
                                const threadgroup float* b) {
  NO_UNROLL
  for (int k = kBlock - kSlice; k >= 0; k -= kSlice) mma.mma(a + k, b + k);
}

// Takes the product off one block, or off two that lie one above the other.
template <typename Mma>
METAL_FUNC void subtract_product(threadgroup float* c, const thread Mma& mma) {
  UNROLL
  for (short i = 0; i < Mma::TM; ++i) {
    UNROLL
    for (short j = 0; j < Mma::TN; ++j) {
      const int at = (mma.sm + i * Mma::TM_stride) * kPitch + mma.sn + j * Mma::TN_stride;
      c[at] -= mma.Ctile.frag_at(i, j)[0];
      c[at + 1] -= mma.Ctile.frag_at(i, j)[1];
    }
  }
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

// Factors the first `cols` columns of a diagonal block, and solves the block under it in the same
// steps. Each thread that `works` has a row of one of them, and gets its pivot if it has one.
//
// It is factor_block for two simdgroups, with each corner passed through its rows' padding. That
// takes a substitution off the serial chain, and its code out of the instruction cache.
METAL_FUNC float factor_columns(threadgroup float* block, int cols, bool works, int index) {
  threadgroup float* mine = block + index * kPitch;
  float row[kBlock] = {};
  float pivot = 0.0f;
  if (works) read_row<kBlock>(row, mine);
  UNROLL
  for (int first = 0; first < kBlock; first += 4) {
    if (first >= cols) continue;
    if (works) {
      float sums[4];
      dot_rows<4, kBlock>(sums, row, block + first * kPitch, kPitch, first);
      UNROLL
      for (int j = 0; j < 4; ++j) row[first + j] -= sums[j];
      write_row<4>(mine + kBlock, row + first);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (works) {
      pivot = finish_four(row + first, block + first * kPitch + kBlock, index - first, pivot);
      write_row<4>(mine + first, row + first);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  return pivot;
}

// L L^T = A in place, for a lower tile with `rows` rows from its top to the end of the matrix:
//   L00 L00^T = A00,  L10 = A10 L00^-T,  A11 -= L10 L10^T,  L11 L11^T = A11.
// `turn` picks the simdgroups that do all but the product, so that neighbouring threadgroups load
// different parts of a core. Barriers open and close the call.
METAL_FUNC void factor_tile(threadgroup float* tile, int rows, float slack, int rotation,
                            int simdgroup, int lane) {
  const int role = (simdgroup + rotation) % kTileSimdgroups;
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
