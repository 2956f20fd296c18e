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
  return {1, ceil_div(batch.count, kSmallThreads / width)};
}

// The lanes that such a kernel runs, with or without a matrix.
inline int64_t seated_lanes(const Batch& batch, int width) {
  return shared_simdgroups(batch, width).layers * kSmallThreads;
}

// A lane's multiply-adds in the routines of metal/common/lanes.h, which take four columns at a
// time.
constexpr int64_t substitute_row_work(int64_t cols) {
  const int64_t taken = ceil_div(std::min<int64_t>(cols, kBlock), 4) * 4;
  return taken * (taken - 1) / 2;
}

constexpr int64_t factor_block_work(int64_t rows) {
  return substitute_row_work(rows) + 2;  // and the root's Newton step
}

constexpr int64_t solve_vector_work(int64_t rows, int width) {
  return std::min<int64_t>(ceil_div(rows, 4) * 4, width - 1);
}

inline constexpr int64_t kBlockArea = kBlock * kBlock;
inline constexpr int64_t kTileArea = kTile * kTile;

// In a tile, each lane also factors every 4 x 4 corner.
constexpr int64_t factor_columns_work(int64_t cols) {
  return substitute_row_work(cols) + 10 * ceil_div(std::min<int64_t>(cols, kBlock), 4);
}

constexpr int64_t diagonal_tile_work(int rows) {
  const int64_t second =
      factor_columns_work(kBlock) + kBlockArea + factor_columns_work(rows - kBlock) + 2;
  return kLanes * (factor_columns_work(rows) + 2 + (rows > kBlock ? second : 0));
}

// The blocks of L that a step of a solve multiplies by, when it solves `solved` more rows.
constexpr int64_t multiplied_blocks(int64_t known, int64_t solved, int64_t rows) {
  const int64_t diagonal = ceil_div(solved, kBlock);
  return ceil_div(rows, kBlock) * (known / kBlock) + diagonal * (diagonal - 1) / 2;
}

}  // namespace mlx_cholesky::plan
