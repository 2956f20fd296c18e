// LAPACK and BLAS, on matrix views. The routines are SciPy's, found at run time: that is one fast
// library on every system, and nothing to link.
//
// T is float or double. No matrix is empty, and each one suits BLAS.
#pragma once

#include <cstdint>

#include "cpu/matrix.h"

namespace mlx_cholesky::cpu {

// Returns the address of `routine` in the Python module `module`, or throws.
using RoutineFinder = void* (*)(const char* module, const char* routine);

// Must have returned once before anything below is called. Later calls do nothing.
void load_lapack(RoutineFinder find);

// Factors the lower triangle of `a` in place, and returns LAPACK's `info`.
template <typename T>
int64_t potrf(const Matrix<T>& a);

// Inverts the lower triangle of `l` in place. Returns false if it is singular.
template <typename T>
bool trtri(const Matrix<T>& l);

// X = A^-1 X, where A is the lower or the upper triangle of `a`.
template <typename T>
void trsm(const Matrix<T>& a, Part triangle, bool unit_diagonal, const Matrix<T>& x);

// C = alpha A B + beta C, where `c` has unbroken rows.
template <typename T>
void gemm(T alpha, const Matrix<T>& a, const Matrix<T>& b, T beta, const Matrix<T>& c);

}  // namespace mlx_cholesky::cpu
