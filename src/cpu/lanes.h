// Small matrices, with one in each lane of a vector. A call to LAPACK costs more than their
// arithmetic. Lanes never mix, so a matrix has the same bits alone and anywhere in a batch.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "cpu/matrix.h"

namespace mlx_cholesky::cpu {

// The width that every arm64 and x86-64 processor has.
constexpr int kVectorBytes = 16;

template <typename T>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kVectorBytes)));
};

template <typename T>
using Vector = typename VectorOf<T>::Type;

template <typename T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <typename T>
Vector<T> load_vector(const T* from) {
  Vector<T> v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <typename T>
void store_vector(T* to, Vector<T> v) {
  std::memcpy(to, &v, sizeof v);
}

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

// Results have unbroken rows.

// L L^T = A, which may be in place. A failed matrix has a diagonal entry that is not positive and
// finite, and the first of those is at the failed pivot.
template <typename T>
void factor(Group<T> a, Group<T> l);

// X = A^-1 B
template <typename T>
void solve(Group<T> a, Part triangle, bool unit_diagonal, Group<T> b, Group<T> x);

// W = L^-1
template <typename T>
void invert(Group<T> l, Group<T> w);

// C = S + sign A B, which may be in place. A null S is zero.
template <typename T>
void multiply(const Group<T>* s, T sign, Group<T> a, Part a_part, Group<T> b, Part b_part,
              Group<T> c, Part c_part);

}  // namespace lanes
}  // namespace mlx_cholesky::cpu
