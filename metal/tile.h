// Factoring and solving 64 x 64 tiles in threadgroup memory, with four simdgroups. All threads of
// the threadgroup must make these calls together.
//
// A full tile is stored as the blocks 00, 10, 01, 11, and a lower one as 00, 10, 11. So the left
// half of either is one 64 x 32 matrix. The padding after row i of a diagonal block of L starts
// with 1 / L(i, i).
#pragma once

#include "lanes.h"

namespace chol {

static_assert(kTile == 2 * kBlock && kTileSimdgroups == 4 && kBlock == kLanes,
              "a simdgroup's number gives its block as row + 2 * column, and a lane takes a row");

constant constexpr int kFullTileFloats = 4 * kBlockFloats;
constant constexpr int kLowerTileFloats = 3 * kBlockFloats;

// The block of a tile that a simdgroup moves, numbered as in a full tile.
METAL_FUNC Window block_of(Window tile, int simdgroup) {
  return corner(tile, simdgroup % 2 * kBlock, simdgroup / 2 * kBlock);
}

METAL_FUNC bool is_above_diagonal(int simdgroup) {
  return simdgroup == 2;
}

METAL_FUNC int lower_block_offset(int simdgroup) {
  return min(simdgroup, 2) * kBlockFloats;
}

METAL_FUNC int full_tile_offset(int row, int col) {
  return (row + col / kBlock * kTile) * kPitch + col % kBlock;
}

METAL_FUNC int lower_tile_offset(int row, int col) {
  return (row + col / kBlock * kBlock) * kPitch + col % kBlock;
}

METAL_FUNC void load_lower_tile(threadgroup float* tile, Window w, int simdgroup, int lane) {
  if (is_above_diagonal(simdgroup)) return;
  threadgroup float* block = tile + lower_block_offset(simdgroup);
  load_block<kBlock>(block, block_of(w, simdgroup), lane);
}

// Follows load_lower_tile without a barrier: each lane reads only what it wrote.
METAL_FUNC void store_reciprocals(threadgroup float* tile, bool unit_diagonal, int simdgroup,
                                  int lane) {
  if (simdgroup % 2 != simdgroup / 2) return;
  threadgroup float* row = tile + lower_block_offset(simdgroup) + lane * kPitch;
  row[kBlock] = reciprocal_of(row[lane], unit_diagonal);
}

// x L^T = b for one row of a block, in place, on one thread. Substitution is backward stable, which
// a product with L's inverse is not. It takes four columns at a time, so L is read as float4.
METAL_FUNC void substitute_row(threadgroup float* row, const threadgroup float* l) {
  float x[kBlock];
  read_row<kBlock>(x, row);
  UNROLL
  for (int first = 0; first < kBlock; first += 4) {
    UNROLL
    for (int j = first; j < kBlock; ++j) {
      float four[4];
      read_row<4>(four, l + j * kPitch + first);
      UNROLL
      for (int k = 0; k < 4; ++k) {
        if (first + k < j) x[j] = fma(-x[first + k], four[k], x[j]);
      }
      if (j < first + 4) x[j] *= l[j * kPitch + kBlock];
    }
  }
  write_row<kBlock>(row, x);
}

// For A B^T on 2 x 2 simdgroups, one simdgroup matrix deep, from blocks in threadgroup memory.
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

// C -= A B^T. B is a block; A and C are Rows x 32.
template <int Rows>
METAL_FUNC void update_blocks(threadgroup float* c, const threadgroup float* a,
                              const threadgroup float* b, int simdgroup, int lane) {
  using Mma = SliceMma<Rows, kBlock>;
  Mma mma(static_cast<ushort>(simdgroup), static_cast<ushort>(lane));
  multiply_blocks(mma, a, b);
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

// X L^T = B in place, for a full tile B and a lower tile L of `size` rows:
//   X0 = B0 L00^-T,  B1 -= X0 L10^T,  X1 = B1 L11^-T.
// Two simdgroups substitute. `turn` picks them, so that neighbouring threadgroups load different
// parts of a core. Barriers open and close the call.
METAL_FUNC void solve_tile(threadgroup float* b, const threadgroup float* l, int size, int turn,
                           int simdgroup, int lane) {
  NO_UNROLL
  for (int side = 0; side * kBlock < min(size, int(kTile)); ++side) {
    threadgroup float* columns = b + side * 2 * kBlockFloats;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (side == 1) {
      update_blocks<kTile>(columns, b, l + kBlockFloats, simdgroup, lane);
      threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    if (simdgroup / 2 == (turn + side) % 2) {
      substitute_row(columns + (simdgroup % 2 * kBlock + lane) * kPitch,
                     l + side * 2 * kBlockFloats);
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

// L L^T = A in place, for a lower tile with `rows` rows from its top to the end of the matrix:
//   L00 L00^T = A00,  L10 = A10 L00^-T,  A11 -= L10 L10^T,  L11 L11^T = A11.
// The simdgroup that `turn` picks does all but the product. Barriers open and close the call.
METAL_FUNC void factor_tile(threadgroup float* tile, int rows, float slack, int turn, int simdgroup,
                            int lane) {
  threadgroup float* l10 = tile + kBlockFloats;
  NO_UNROLL
  for (int side = 0; side * kBlock < min(rows, int(kTile)); ++side) {
    threadgroup float* block = tile + side * 2 * kBlockFloats;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (side == 1) {
      update_blocks<kBlock>(block, l10, l10, simdgroup, lane);
      threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    if (simdgroup == turn % kTileSimdgroups) {
      const bool is_last = side * kBlock + lane == rows - 1;
      const float root =
          factor_block<kBlock>(block, rows - side * kBlock, is_last ? slack : kNoSlack, lane);
      if (side == 0 && rows > kBlock) {
        block[lane * kPitch + kBlock] = 1.0f / root;
        simdgroup_barrier(mem_flags::mem_threadgroup);
        substitute_row(l10 + lane * kPitch, block);
      }
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

}  // namespace chol
