// The routines of lapack.h, cut into tiles that a team shares. Where BLAS keeps its own threads
// (see cuts_matrices), a matrix is one tile, unless it pays to follow a triangle.
#pragma once

#include <cstdint>

#include "cpu/matrix.h"
#include "cpu/team.h"

namespace mlx_cholesky::cpu::tiled {

struct Parts {
  Part a = Part::kFull, b = Part::kFull, c = Part::kFull;
};

// C = alpha A B + beta C, where beta is 0 or 1. Triangular operands hold their zeros. Unless C's
// part is full, its lower triangle is computed, and the other is left undefined.
template <typename T>
void multiply(const Team& team, T alpha, const Matrix<T>& a, const Matrix<T>& b, T beta,
              const Matrix<T>& c, Parts parts = {});

// The lower triangle of C = C - A A^T.
template <typename T>
void subtract_square(const Team& team, const Matrix<T>& a, const Matrix<T>& c);

// Factors the lower triangle of `a` in place, and returns LAPACK's `info`.
template <typename T>
int64_t factor(const Team& team, const Matrix<T>& a);

// X = A^-1 X, where A is the lower or the upper triangle of `a`.
template <typename T>
void solve(const Team& team, const Matrix<T>& a, Part triangle, bool unit_diagonal,
           const Matrix<T>& x);

// W = L^-1, where L is not singular and `w` has unbroken rows.
template <typename T>
void invert(const Team& team, const Matrix<T>& l, const Matrix<T>& w);

}  // namespace mlx_cholesky::cpu::tiled
