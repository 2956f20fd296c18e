// A part of a tile, held in the registers of 2 x 2 simdgroups as steel holds a product's sums.
//
// A lane has every 16th row, and in each a pair from every 16 columns. So eight lanes meet a row or
// a column at neighbouring addresses, and one pattern of access suits either layout.
#pragma once

#include "common/block.h"

namespace chol {

constant constexpr int kHeldGap = 2 * kSlice;

// For A B^T, from blocks in threadgroup memory.
template <int Rows, int Cols>
using SliceMma =
    mlx::steel::BlockMMA<float, float, Rows, Cols, kSlice, 2, 2, false, true, kPitch, kPitch>;

// mma += A B^T over the first `cols` columns of blocks. This is a true loop: in a short dispatch,
// straight-line code waits longer for its instructions than it takes to run.
template <typename Mma>
METAL_FUNC void multiply_blocks(thread Mma& mma, const threadgroup float* a,
                                const threadgroup float* b, int cols = kBlock) {
  NO_UNROLL
  for (int k = (cols - 1) & -kSlice; k >= 0; k -= kSlice) mma.mma(a + k, b + k);
}

// Takes a product off a block.
template <typename Mma>
METAL_FUNC void subtract_product(threadgroup float* c, const thread Mma& mma) {
  c += mma.sm * kPitch + mma.sn;
  UNROLL
  for (short i = 0; i < Mma::TM * Mma::TN; ++i) {
    threadgroup float2* at = reinterpret_cast<threadgroup float2*>(
        c + (i / Mma::TN * Mma::TM_stride * kPitch + i % Mma::TN * Mma::TN_stride));
    const float2 pair = *at;
    *at = float2(pair.x - mma.Ctile.val_frags[i][0], pair.y - mma.Ctile.val_frags[i][1]);
  }
}

// A lane's first entry.
METAL_FUNC Place held_place(int simdgroup, int lane) {
  const SliceMma<kBlock, kBlock> mma(static_cast<ushort>(simdgroup), static_cast<ushort>(lane));
  return Place{mma.sm, mma.sn};
}

// A tile of a matrix that is being factored. Until a diagonal tile is finished, what lies above its
// diagonal is rubbish, which moves with the rest.
METAL_FUNC Window tile_of(Window w, int top, int left) {
  return corner(as_full(w), top, left);
}

template <int Rows, int Cols>
struct Held {
  enum : int { kLines = Rows / kHeldGap, kRun = 2 * Cols / kHeldGap };

  float runs[kLines][kRun];

  METAL_FUNC void load_device(Window w, Place at) thread {
    w = corner(w, at.row, at.col);
    UNROLL
    for (int i = 0; i < kLines; ++i, w = corner(w, kHeldGap, 0)) {
      if (w.layout != kWholeRows) {
        get_run<kRun, kHeldGap>(runs[i], line_of(w, 0));
        continue;
      }
      const device float* row = w.base + w.offset;
      UNROLL
      for (int j = 0; j < kRun; j += 2) {
        const float2 pair = *reinterpret_cast<const device float2*>(row + run_column<kHeldGap>(j));
        runs[i][j] = pair.x;
        runs[i][j + 1] = pair.y;
      }
    }
  }

  // For a full window, if what lies beyond its edge reaches no result. The entries that stand in
  // for that are other threads', which may store them only after a barrier.
  METAL_FUNC void load_clamped(Window w, Place at) thread {
    if (is_whole(w.layout)) return load_device(w, at);
    UNROLL
    for (int i = 0; i < kLines; ++i) {
      get_clamped<kRun, kHeldGap>(runs[i], w, at.row + i * kHeldGap, at.col);
    }
  }

  METAL_FUNC void store_device(device float* out, Window w, Place at) const thread {
    w = corner(w, at.row, at.col);
    UNROLL
    for (int i = 0; i < kLines; ++i, w = corner(w, kHeldGap, 0)) {
      const Line line = line_of(w, 0);
      if (w.layout != kWholeRows) {
        put_run<kRun, kHeldGap>(out, line, runs[i]);
        continue;
      }
      device float* row = out + w.offset;
      UNROLL
      for (int j = 0; j < kRun; j += 2) {
        const int col = run_column<kHeldGap>(j);
        *reinterpret_cast<device float2*>(row + col) = float2(
            holds(line, col) ? runs[i][j] : 0.0f, holds(line, col + 1) ? runs[i][j + 1] : 0.0f);
      }
    }
  }

  // In threadgroup memory, blocks lie one below the other. A whole tile is a lower one: its blocks
  // are 00, 10 and 11.
  METAL_FUNC static bool is_staged(int i, int j) { return j / 4 <= i / 2; }
  METAL_FUNC static int staged_at(int i, int j) {
    return (i * kHeldGap + j / 4 * kBlock) * kPitch + run_column<kHeldGap>(j % 4);
  }

  METAL_FUNC void load_threadgroup(const threadgroup float* blocks, Place at) thread {
    blocks += at.row * kPitch + at.col;
    UNROLL
    for (int i = 0; i < kLines; ++i) {
      UNROLL
      for (int j = 0; j < kRun; j += 2) {
        float2 pair = float2(0.0f, 0.0f);
        if (is_staged(i, j)) {
          pair = *reinterpret_cast<const threadgroup float2*>(blocks + staged_at(i, j));
        }
        runs[i][j] = pair.x;
        runs[i][j + 1] = pair.y;
      }
    }
  }

  METAL_FUNC void store_threadgroup(threadgroup float* blocks, Place at) const thread {
    blocks += at.row * kPitch + at.col;
    UNROLL
    for (int i = 0; i < kLines; ++i) {
      UNROLL
      for (int j = 0; j < kRun; j += 2) {
        if (!is_staged(i, j)) continue;
        *reinterpret_cast<threadgroup float2*>(blocks + staged_at(i, j)) =
            float2(runs[i][j], runs[i][j + 1]);
      }
    }
  }

  METAL_FUNC void fill(float value) thread {
    UNROLL
    for (int i = 0; i < kLines * kRun; ++i) runs[i / kRun][i % kRun] = value;
  }

  // Adds `sign` times a product, from its column `left` on.
  template <typename Mma>
  METAL_FUNC void add(const thread Mma& mma, float sign, int left = 0) thread {
    static_assert(Mma::TM_stride == kHeldGap && Mma::TN_stride == kHeldGap, "steel has changed");
    UNROLL
    for (int i = 0; i < kLines; ++i) {
      UNROLL
      for (int j = 0; j < kRun; ++j) {
        runs[i][j] += sign * mma.Ctile.frag_at(short(i), short(left / kHeldGap + j / 2))[j % 2];
      }
    }
  }
};

using HeldTile = Held<kTile, kTile>;
using HeldHalf = Held<kTile, kBlock>;
using HeldBlock = Held<kBlock, kBlock>;

}  // namespace chol
