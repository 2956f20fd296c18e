// What the records of the portable kernels share.
#pragma once

#include <algorithm>
#include <bit>

#include "kernel_arguments.h"
#include "plan/problems.h"
#include "plan/views.h"

namespace mlx_cholesky::plan {

// The lanes that a small matrix takes.
inline int lanes_for(int side) {
  return static_cast<int>(std::bit_ceil<unsigned>(std::max(4, side)));
}

// For kernels that give each matrix `width` lanes.
inline Grid shared_simdgroups(const Batch& batch, int width) {
  return {1, pieces(batch.count, chol::kTileThreads / width)};
}

// Lanes run in step, so each of `width` lanes pays for the longest row.
constexpr int64_t lane_triangle(int64_t width) {
  return width * width * (width - 1) / 2;
}

inline constexpr int64_t kBlockCube = int64_t{chol::kBlock} * chol::kBlock * chol::kBlock;
inline constexpr int64_t kTileArea = chol::kTile * chol::kTile;

constexpr int64_t diagonal_tile_work(int rows) {
  const int64_t triangle = lane_triangle(chol::kBlock);
  return rows > chol::kBlock ? 3 * triangle + kBlockCube : triangle;
}

}  // namespace mlx_cholesky::plan
