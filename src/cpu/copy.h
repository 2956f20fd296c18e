// Copies and fills. Each writes a matrix with unbroken rows.
#pragma once

#include <algorithm>
#include <limits>
#include <type_traits>

#include "cpu/matrix.h"
#include "cpu/team.h"
#include "cpu/vector.h"

namespace mlx_cholesky::cpu {

// Copies what `triangle` has in `height` rows from `top`, and leaves the rest of `to` alone.
template <typename From, typename To>
void copy_rows(const Matrix<From> from, Triangle triangle, const Matrix<To> to, int64_t top,
               int64_t height) {
  const int64_t bottom = top + height;
  if (from.column_stride == 1) {
    for (int64_t i = top; i < bottom; ++i) {
      const auto [first, last] = row_span(triangle, i, to.columns);
      std::copy(&from(i, 0) + first, &from(i, 0) + last, &to(i, 0) + first);
    }
    return;
  }
  // Walking along a row would take one element from each cache line. Going down a narrow tile uses
  // the whole line, and its eight lines fit one cache set even where the stride is a power of two.
  constexpr int64_t kHeight = 256, kWidth = 8;
  for (int64_t upper = top; upper < bottom; upper += kHeight) {
    const int64_t lower = std::min(upper + kHeight, bottom);
    const int64_t right = row_span(triangle, lower - 1, to.columns).second;
    for (int64_t left = row_span(triangle, upper, to.columns).first; left < right; left += kWidth) {
      for (int64_t i = upper; i < lower;) {
        const auto [first, last] = row_span(triangle, i, to.columns);
        const int64_t end = std::min(last, left + kWidth);
        if constexpr (std::is_same_v<From, To>) {
          constexpr int kSide = kLanes<To>;
          const bool is_inside = end == left + kWidth && i + kSide <= lower &&
                                 row_span(triangle, i + kSide - 1, to.columns).first <= left;
          if (from.row_stride == 1 && is_inside) {
            for (int64_t j = left; j < end; j += kSide)
              transpose_square(&from(i, j), from.column_stride, &to(i, j), to.row_stride);
            i += kSide;
            continue;
          }
        }
        for (int64_t j = std::max(first, left); j < end; ++j) to(i, j) = from(i, j);
        ++i;
      }
    }
  }
}

template <typename From, typename To>
void copy(const Matrix<From>& from, const Matrix<To>& to) {
  copy_rows(from, Triangle::kFull, to, 0, to.rows);
}

template <typename T>
void fill(const Matrix<T>& m, T value, Triangle triangle = Triangle::kFull) {
  for (int64_t i = 0; i < m.rows; ++i) {
    const auto [first, last] = row_span(triangle, i, m.columns);
    std::fill(&m(i, 0) + first, &m(i, 0) + last, value);
  }
}

template <typename T>
void zero_outside(const Matrix<T>& m, Triangle triangle, int64_t top, int64_t height) {
  if (triangle == Triangle::kFull) return;
  for (int64_t i = top; i < top + height; ++i) {
    const auto [first, last] = row_span(triangle, i, m.columns);
    T* row = &m(i, 0);
    std::fill(row, row + first, T{0});
    std::fill(row + last, row + m.columns, T{0});
  }
}

// A failed result: NaN in `triangle`, and zeros elsewhere.
template <typename T>
void assign_nan(const Matrix<T>& m, Triangle triangle) {
  fill(m, std::numeric_limits<T>::quiet_NaN(), triangle);
  zero_outside(m, triangle, 0, m.rows);
}

// Calls f(top, height) for bands of the rows of `m`, each tall enough to transpose well.
template <typename T, typename F>
void for_each_band(const Team& team, const Matrix<T>& m, const F& f) {
  team.for_each_run(m.rows, std::max<int64_t>(items_per_piece(kCostOfEntry * m.columns), 64), f);
}

template <typename T>
void zero_outside(const Team& team, const Matrix<T>& m, Triangle triangle) {
  for_each_band(team, m,
                [&](int64_t top, int64_t height) { zero_outside(m, triangle, top, height); });
}

// `to` becomes `triangle` of `from`, with zeros elsewhere.
template <typename T>
void assign_triangle(const Team& team, const Matrix<T>& from, Triangle triangle,
                     const Matrix<T>& to) {
  for_each_band(team, to, [&](int64_t top, int64_t height) {
    copy_rows(from, triangle, to, top, height);
    zero_outside(to, triangle, top, height);
  });
}

}  // namespace mlx_cholesky::cpu
