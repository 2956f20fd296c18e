// LAPACK and BLAS, on matrix views. The routines are SciPy's, found at run time: that is one fast
// library on every system, and nothing to link.
//
// T is float or double. No matrix is empty, and each one suits BLAS. A routine that works on
// one triangle may leave anything in the other, as Accelerate's potrf does.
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

// Inverts the lower triangle of `l` in place. It must not be singular.
template <typename T>
void trtri(const Matrix<T>& l);

// X = A^-1 X, where A is the lower or the upper triangle of `a`.
template <typename T>
void trsm(const Matrix<T>& a, Triangle triangle, bool unit_diagonal, const Matrix<T>& x);

// C = alpha A B + beta C.
template <typename T>
void gemm(T alpha, const Matrix<T>& a, const Matrix<T>& b, T beta, const Matrix<T>& c);

// The lower triangle of C = C - A A^T.
template <typename T>
void syrk(const Matrix<T>& a, const Matrix<T>& c);

// y = y - A x, where the vectors are unbroken.
template <typename T>
void gemv(const Matrix<T>& a, const T* x, T* y);

}  // namespace mlx_cholesky::cpu
