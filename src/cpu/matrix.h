// A strided view of one matrix.
#pragma once

#include <cstdint>
#include <limits>
#include <utility>

#include "common/triangle.h"

namespace mlx_cholesky::cpu {

// Beside a number below this, the terms that still matter may be subnormal, and lose their digits.
template <typename T>
constexpr T kTiny = std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon();

template <typename T>
struct Matrix {
  T* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;

  static Matrix packed(T* data, int64_t rows, int64_t columns) {
    return {data, rows, columns, columns, 1};
  }

  T& operator()(int64_t i, int64_t j) const { return data[i * row_stride + j * column_stride]; }

  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }

  Matrix block(int64_t i, int64_t j, int64_t height, int64_t width) const {
    return {&(*this)(i, j), height, width, row_stride, column_stride};
  }

  // Whether BLAS can read it as it stands: unbroken columns, a 32-bit distance apart, no overlap.
  bool is_column_major() const {
    return (rows == 1 || row_stride == 1) &&
           (columns == 1 ||
            (column_stride >= rows && column_stride <= std::numeric_limits<int32_t>::max()));
  }

  bool suits_blas() const { return is_column_major() || transposed().is_column_major(); }
};

// The columns [first, last) of row `i` that lie in `triangle`.
inline std::pair<int64_t, int64_t> row_span(Triangle triangle, int64_t i, int64_t columns) {
  return {triangle == Triangle::kUpper ? i : 0, triangle == Triangle::kLower ? i + 1 : columns};
}

inline Triangle transposed_triangle(Triangle triangle) {
  return triangle == Triangle::kLower   ? Triangle::kUpper
         : triangle == Triangle::kUpper ? Triangle::kLower
                                        : triangle;
}

}  // namespace mlx_cholesky::cpu
