// Products whose operands or results are triangles, as calls to gemm that skip the zeros.
#pragma once

#include <cstdint>

#include "cpu/matrix.h"
#include "cpu/team.h"

namespace mlx_cholesky::cpu {

// Large enough for gemm to run near its peak, and small enough to follow a diagonal closely.
constexpr int64_t kTile = 256;

// A triangle of a matrix. gemm would read beyond a triangle in its diagonal tiles, so it gets
// copies.
template <typename T>
struct Operand {
  // Fills `diagonal`, which has the triangle's height, and its width up to kTile.
  void copy_diagonal(const Team& team) const;

  // A whole diagonal tile, or a block that is clear of them all.
  Matrix<T> block(int64_t i, int64_t j, int64_t height, int64_t width) const {
    const bool is_copied = triangle != Triangle::kFull && i == j;
    return is_copied ? diagonal.block(i, 0, height, width) : values.block(i, j, height, width);
  }

  Matrix<T> values;
  Triangle triangle = Triangle::kFull;
  Matrix<T> diagonal{};
};

// C = alpha A B + beta C, where beta is 0 or 1. Unless `c_triangle` is full, C's lower triangle is
// computed, and the other is left undefined.
template <typename T>
void multiply_triangles(T alpha, const Operand<T>& a, const Operand<T>& b, T beta,
                        const Matrix<T>& c, Triangle c_triangle);

}  // namespace mlx_cholesky::cpu
