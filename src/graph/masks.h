// Diagonals and masks. None records a size, so all survive shapeless compilation.
#pragma once

#include "graph/sums.h"

namespace mlx_cholesky {

// A view of the diagonal, as a column.
mx::array diagonal(const mx::array& x, mx::Stream s);

// One column that numbers the rows of `x`, from zero.
mx::array row_numbers(const mx::array& x, mx::Stream s);

// `x` where `mask` holds, and zero elsewhere even if `x` is NaN there. So are its derivatives,
// which those of mx::where are not.
mx::array keep(const mx::array& mask, const mx::array& x, mx::Stream s);

// The matrices that have these columns on their diagonals, and zeros elsewhere.
mx::array diagonal_matrix(const mx::array& column, mx::Stream s);

// The operand as a full matrix, with real zeros outside its triangle.
mx::array dense(const Operand& x, mx::Stream s);

// The same for a triangle, with zeros on the diagonal too.
mx::array off_diagonal(const Operand& x, mx::Stream s);

// The lower triangle of `x` with its diagonal halved: the T for which T + T^T = X, where X is
// symmetric.
Operand lower_half(const mx::array& x, mx::Stream s);

mx::array scaled(const mx::array& x, double factor, mx::Stream s);

// X + X^T.
mx::array plus_transpose(const mx::array& x, mx::Stream s);

}  // namespace mlx_cholesky
