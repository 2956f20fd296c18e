// What the records of the portable kernels share.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <stdexcept>

#include "kernel_arguments.h"
#include "plan/problems.h"
#include "plan/views.h"

namespace mlx_cholesky::plan {

// The lanes that a small matrix takes.
inline int lanes_for(int side) {
  return static_cast<int>(std::bit_ceil<unsigned>(std::max(4, side)));
}

// Every promise that holds for a view, when it is taken in tiles of `rows` x `cols`.
inline int layout_of(const View& view, int rows = kTile, int cols = kTile) {
  if (view.rows <= 0 || view.cols <= 0) return ~0;
  const auto bits = [](int size, long along, long across, int forwards, int backwards) {
    if (std::abs(across) >= 1 << 24) return 0;
    return along == 1 || size == 1 ? forwards : along == -1 ? backwards : 0;
  };
  long starts = view.offset | (view.col_stride == 1 ? view.row_stride : view.col_stride);
  for (const long stride : view.batch_strides) starts |= stride;
  const bool is_whole =
      view.is_aligned && starts % 4 == 0 && view.rows % rows == 0 && view.cols % cols == 0;
  const int by_rows = bits(view.cols, view.col_stride, view.row_stride, kRows, kReversedRows);
  const int by_columns =
      bits(view.rows, view.row_stride, view.col_stride, kColumns, kReversedColumns);
  return by_rows | by_columns | (is_whole ? kWhole : 0);
}

// For a kernel that takes its variant from its input, and whose results are row-major.
inline int layout_of_input(const View& input, const View& result, int tile = kTile) {
  return layout_of(input, tile, tile) & (layout_of(result, tile, tile) | ~kWhole);
}

// For kernels that give each matrix `width` lanes.
inline Grid shared_simdgroups(const Batch& batch, int width) {
  return {1, ceil_div(batch.count, kSmallThreads / width)};
}

// For kernels that number the threads of the whole batch, in 32 bits.
inline constexpr int64_t kMostFlatThreads = (int64_t{1} << 32) - kTileThreads;

inline Grid flat_grid(int64_t threads) {
  if (threads > kMostFlatThreads)
    throw std::length_error("[mlx_cholesky] The batch is too large for a GPU.");
  return {ceil_div(threads, kTileThreads), 1};
}

// The lanes that a kernel of shared simdgroups runs, with or without a matrix.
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

// The variant of metal/solve/columns.h for a triangle, and a thread's multiply-adds in it.
constexpr int column_rows(int rows) {
  return rows <= 8 ? 8 : rows <= kBlock ? int{kBlock} : int{kTile};
}

constexpr int64_t column_work(int rows) {
  const int rest = std::max(rows - kBlock, 0);
  return substitute_row_work(rows) + ceil_div(rest, 8) * 8 * kBlock + substitute_row_work(rest);
}

// In a tile, each lane also factors every 4 x 4 corner.
constexpr int64_t factor_columns_work(int64_t cols) {
  return substitute_row_work(cols) + 10 * ceil_div(std::min<int64_t>(cols, kBlock), 4);
}

constexpr int64_t diagonal_tile_work(int rows) {
  const int64_t second =
      factor_columns_work(kBlock) + kBlockArea + factor_columns_work(rows - kBlock) + 2;
  return kLanes * (factor_columns_work(rows) + 2 + (rows > kBlock ? second : 0));
}

}  // namespace mlx_cholesky::plan
