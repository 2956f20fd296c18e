// The QR factorization, of a matrix that is given by its columns: `rows` is its transpose, n x m.
#pragma once

#include "primitives/primitives.h"

namespace mlx_cholesky {

// [rows  sqrt(ridge) I] = diag(units) L Q^T, where Q has orthonormal columns. Without the units, no
// square can overflow. L and Q are NaN if the rows are dependent to within rounding.
//
// These are values alone: their derivatives are not to be used.
struct Qr {
  mx::array units;  // a column
  mx::array l;
  // Their product is the first m columns of Q^T. The first is n x n.
  mx::array finish;
  mx::array rough;
};

// Several ridges share all the work on `rows`.
Qr factor_rows(const mx::array& rows, const std::optional<mx::array>& ridge, mx::Stream s);

// The sum of each row's absolute values, but far enough from overflow to have a reciprocal.
mx::array row_sizes(const mx::array& x, mx::Stream s);

}  // namespace mlx_cholesky
