// Small matrices, with one in each lane of a vector. A call to LAPACK costs more than their
// arithmetic. Lanes never mix, so a matrix has the same bits alone and anywhere in a batch.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "cpu/matrix.h"
#include "cpu/vector.h"

namespace mlx_cholesky::cpu {

// One matrix for each lane, all of one shape and layout. Lanes may hold the same matrix.
template <typename T>
struct Group {
  explicit Group(const Matrix<T>& m)
      : rows(m.rows), columns(m.columns), row_stride(m.row_stride), column_stride(m.column_stride) {
    data.fill(m.data);
  }

  Vector<T> load(int64_t i, int64_t j) const {
    const int64_t at = i * row_stride + j * column_stride;
    if constexpr (kLanes<T> == 4) {
      return Vector<T>{data[0][at], data[1][at], data[2][at], data[3][at]};
    } else {
      return Vector<T>{data[0][at], data[1][at]};
    }
  }

  void store(int64_t i, int64_t j, Vector<T> v) const {
    const int64_t at = i * row_stride + j * column_stride;
    for (int lane = 0; lane < kLanes<T>; ++lane) data[lane][at] = v[lane];
  }

  Matrix<T> operator[](int lane) const {
    return {data[lane], rows, columns, row_stride, column_stride};
  }

  // With its rows in reverse order.
  Group flipped() const {
    Group g = *this;
    for (T*& first : g.data) first += (rows - 1) * row_stride;
    g.row_stride = -row_stride;
    return g;
  }

  Group transposed() const {
    Group g = *this;
    std::swap(g.rows, g.columns);
    std::swap(g.row_stride, g.column_stride);
    return g;
  }

  std::array<T*, kLanes<T>> data;
  int64_t rows, columns, row_stride, column_stride;
};

namespace lanes {

// The most rows: a group's triangles then take 33 KB, about a first-level cache.
constexpr int kMaxRows = 64;

// The longest side in a product. Beyond it, gemm repays its call.
constexpr int kMaxProductSide = 12;

// The most rows of L and columns of V in an update.
constexpr int kMaxUpdateSide = 32;

// Results have unbroken rows.

// L L^T = A, which may be in place. A failed matrix has a diagonal entry that is not positive and
// finite, and the first of those is at the failed pivot.
template <typename T>
void factor(Group<T> a, Group<T> l);

// X = A^-1 B
template <typename T>
void solve(Group<T> a, Triangle triangle, bool unit_diagonal, Group<T> b, Group<T> x);

// W = L^-1
template <typename T>
void invert(Group<T> l, Group<T> w);

// The reflections of update.cpp, with no care for the range. A null L is zero. Returns whether each
// lane is right, which takes every new diagonal entry to be of an ordinary size.
template <typename T>
std::array<bool, kLanes<T>> update(const Group<T>* l, Group<T> v, bool downdate, Group<T> out);

// C = S + sign A B, which may be in place. A null S is zero.
template <typename T>
void multiply(const Group<T>* s, T sign, Group<T> a, Triangle a_triangle, Group<T> b,
              Triangle b_triangle, Group<T> c, Triangle c_triangle);

}  // namespace lanes
}  // namespace mlx_cholesky::cpu
