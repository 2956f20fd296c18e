// A22 -= L21 L21^T beyond a finished strip, in place, on lower tiles: nearly all the arithmetic of
// a large factorization, on steel's loader and multiplier.
//
// L21 is only read. A threadgroup owns one tile of A22.
#pragma once

#include "product.h"

namespace chol {

struct TrailingArguments {
  Batch batch;
  Factoring factoring;
  View l21;  // row-major, with a whole number of tiles for columns
  View a22;
  View l22;  // takes its place
};

// Shallow stages keep threadgroup memory small, so that several threadgroups share a core.
constant constexpr int kSteelDepth = 16;
constant constexpr int kSteelPitch = kSteelDepth + kPadding;
constant constexpr int kSteelFloats = kTile * kSteelPitch;

using SteelMma = mlx::steel::BlockMMA<float, float, kTile, kTile, kSteelDepth, 2, 2, false, true,
                                      kSteelPitch, kSteelPitch>;

// Loads the next columns of a tile with `rows` rows left in the matrix, and steps left.
template <typename Loader>
METAL_FUNC void load_and_step(thread Loader& loader, int rows) {
  if (rows >= kTile) {
    loader.load_unsafe();
  } else {
    loader.load_safe(short2(short(kSteelDepth), short(rows)));
  }
  loader.src -= kSteelDepth;
}

// mma += A B^T for the top 64 rows of two windows, whose rows start at multiples of Alignment
// floats.
template <short Alignment>
METAL_FUNC void multiply_strips(thread SteelMma& mma, Window a, Window b, threadgroup float* stage,
                                ushort simdgroup, ushort lane) {
  using Loader = mlx::steel::BlockLoader<float, kTile, kSteelDepth, kSteelPitch, 1, kTileThreads,
                                         Alignment, 4>;
  const int start = a.cols - kSteelDepth;
  Loader a_loader(a.base + a.offset + start, int(a.row_stride), stage, simdgroup, lane);
  Loader b_loader(b.base + b.offset + start, int(b.row_stride), stage + kSteelFloats, simdgroup,
                  lane);
  for (int done = 0; done < a.cols; done += kSteelDepth) {
    load_and_step(a_loader, a.rows);
    load_and_step(b_loader, b.rows);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    mma.mma(stage, stage + kSteelFloats);
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
}

METAL_FUNC void trailing(const device float* a22, device float* l, device int* info,
                         const constant TrailingArguments& p, uint3 group, threadgroup float* stage,
                         int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count || is_settled(p.factoring, info, matrix)) return;
  const Place place = lower_tile(int(group.x), pieces(p.l22.cols, kTile));
  const int top = place.row * kTile;
  const int left = place.col * kTile;

  const Window panel = open_window(l, p.batch, p.l21, matrix);
  const Window a = corner(panel, top, 0);
  const Window b = corner(panel, left, 0);
  SteelMma mma(static_cast<ushort>(simdgroup), static_cast<ushort>(lane));
  if (panel.row_stride % 4 == 0) {
    multiply_strips<4>(mma, a, b, stage, ushort(simdgroup), ushort(lane));
  } else {
    multiply_strips<1>(mma, a, b, stage, ushort(simdgroup), ushort(lane));
  }
  float held[kHeldRows * kHeldCols];
  add_product(held, corner(open_input(a22, l, p.batch, p.a22, matrix), top, left), -1.0f, mma);
  store_held(l, corner(open_window(l, p.batch, p.l22, matrix), top, left), held, mma);
}

}  // namespace chol

[[max_total_threads_per_threadgroup(chol::kTileThreads)]] kernel void cholesky_trailing(
    const device float* a22 [[buffer(0)]], device float* l [[buffer(1)]],
    device int* info [[buffer(2)]], const constant chol::TrailingArguments& p [[buffer(3)]],
    uint3 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  THREADGROUP_ARRAY(float, stage, 2 * chol::kSteelFloats);
  chol::trailing(a22, l, info, p, group, stage, int(simdgroup), int(lane));
}
