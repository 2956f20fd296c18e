// Factoring 64 x 64 tiles in threadgroup memory, with four simdgroups. All threads of
// the threadgroup must make these calls together.
//
// A lower tile is stored as the blocks 00, 10 and 11, so its left half is one 64 x 32 matrix.
#pragma once

#include "lanes.h"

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

// For A B^T on 2 x 2 simdgroups, one simdgroup matrix deep, from blocks in threadgroup
// memory.
constant constexpr int kSlice = 8;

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

// L L^T = A in place, for a lower tile with `rows` rows from its top to the end of the matrix:
//   L00 L00^T = A00,  L10 = A10 L00^-T,  A11 -= L10 L10^T,  L11 L11^T = A11.
// The simdgroup that `turn` picks does all but the product, so that neighbouring threadgroups load
// different parts of a core. Barriers open and close the call.
METAL_FUNC void factor_tile(threadgroup float* tile, int rows, float slack, int turn, int simdgroup,
                            int lane) {
  threadgroup float* l10 = tile + kBlockFloats;
  NO_UNROLL
  for (int side = 0; side * kBlock < min(rows, int(kTile)); ++side) {
    threadgroup float* block = tile + side * 2 * kBlockFloats;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (side == 1) {
      SliceMma<kBlock, kBlock> mma(static_cast<ushort>(simdgroup), static_cast<ushort>(lane));
      multiply_blocks(mma, l10, l10);
      subtract_product(block, mma);
      threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    if (simdgroup == turn % kTileSimdgroups) {
      const bool is_last = side * kBlock + lane == rows - 1;
      factor_block<kBlock>(block, rows - side * kBlock, is_last ? slack : kNoSlack, lane);
      if (side == 0 && rows > kBlock) {
        simdgroup_barrier(mem_flags::mem_threadgroup);
        float x[kBlock];
        read_row<kBlock>(x, l10 + lane * kPitch);
        substitute_row(x, block, kBlock);
        write_row<kBlock>(l10 + lane * kPitch, x);
      }
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

}  // namespace chol
