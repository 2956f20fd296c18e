// The algebra of views. None of it moves data.
#pragma once

#include <algorithm>
#include <tuple>
#include <utility>

#include "plan/record.h"

namespace mlx_cholesky::plan {

inline View submatrix(View view, int row, int col, int rows, int cols) {
  view.offset += row * view.row_stride + col * view.col_stride;
  view.diagonal += row - col;
  view.rows = rows;
  view.cols = cols;
  return view;
}

inline View columns(const View& view, int64_t left, int64_t count) {
  return submatrix(view, 0, static_cast<int>(left), view.rows, static_cast<int>(count));
}

inline View transposed(View view) {
  std::swap(view.row_stride, view.col_stride);
  std::swap(view.rows, view.cols);
  std::swap(view.below, view.above);
  view.diagonal = -view.diagonal;
  return view;
}

// Last row first. For views that are not yet limited to a triangle.
inline View upside_down(View view) {
  view.offset += (view.rows - 1) * view.row_stride;
  view.row_stride = -view.row_stride;
  return view;
}

inline View lower(View view) {
  view.above = false;
  return view;
}

inline View upper(View view) {
  view.below = false;
  return view;
}

inline bool is_same(const View& a, const View& b) {
  const auto fields = [](const View& v) {
    return std::tie(v.buffer, v.offset, v.row_stride, v.col_stride, v.rows, v.cols, v.diagonal,
                    v.below, v.above);
  };
  return fields(a) == fields(b) && std::ranges::equal(a.batch_strides, b.batch_strides);
}

inline bool is_full(const View& view) {
  return view.rows == 0 || (view.below && view.above);
}

// Without the limit of a triangle that none of its entries lies beyond.
inline View simplified(View view) {
  view.below = view.below || view.rows == 0 || int64_t{view.diagonal} + view.rows <= 1;
  view.above = view.above || view.rows == 0 || view.cols <= int64_t{view.diagonal} + 1;
  return view;
}

// With its one row, or its one column, repeated to this size.
inline View repeated(View view, int rows, int cols) {
  if (view.rows == 1) view.row_stride = 0;
  if (view.cols == 1) view.col_stride = 0;
  return submatrix(view, 0, 0, rows, cols);
}

// With one more axis, the innermost. Views that are not told of it are the same all along it.
inline Batch with_axis(Batch batch, int64_t count) {
  batch.shape[batch.axes++] = count;
  batch.count *= count;
  return batch;
}

// With this stride along the batch's innermost axis.
inline View stepping(View view, const Batch& batch, long stride) {
  view.batch_strides[batch.axes - 1] = stride;
  return view;
}

// n x n, from a view of one entry that holds 1.
inline View identity(View one, int n) {
  return lower(upper(repeated(one, n, n)));
}

// The columns [first, last) outside which `rows` rows of a view, from `top` down, are zero.
inline std::pair<int64_t, int64_t> span(const View& view, int64_t top, int64_t rows) {
  const int64_t bottom = std::min<int64_t>(top + rows, view.rows);
  return {view.below ? 0 : std::max<int64_t>(0, top + view.diagonal),
          view.above ? view.cols : std::min<int64_t>(view.cols, bottom + view.diagonal)};
}

// The multiply-adds of A B^T in whole tiles of C and whole steps, leaving out those that are zero.
inline int64_t tiled_product_work(const View& a, const View& b, const View& c, int tile, int step) {
  int64_t steps = 0;
  for (int64_t top = 0; top < c.rows; top += tile) {
    const auto [a_first, a_last] = span(a, top, tile);
    for (int64_t left = 0; left < span(c, top, tile).second; left += tile) {
      const auto [b_first, b_last] = span(b, left, tile);
      steps += std::max<int64_t>(
          0, ceil_div(std::min(a_last, b_last), step) - std::max(a_first, b_first) / step);
    }
  }
  return steps * tile * tile * step;
}

}  // namespace mlx_cholesky::plan
