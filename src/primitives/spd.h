// Functions of a positive definite A, given with its factor. Their derivatives are in A, and
// symmetric. The factor is a constant to them.
#pragma once

#include "primitives/primitives.h"

namespace mlx_cholesky {

struct Factored {
  mx::array a;
  mx::array l;
};

// From A's lower triangle. A singular factor is as good as a failed one: each function gives NaN.
Factored factored(const mx::array& a, mx::Stream s);

// A^-1 B. The second form is for a caller that already has that value, in `x`.
mx::array spd_solve(const Factored& f, const mx::array& b, mx::Stream s);
mx::array spd_solve(const Factored& f, const mx::array& b, const mx::array& x, mx::Stream s);

mx::array spd_inverse(const Factored& f, mx::Stream s);

// As (..., 1, 1).
mx::array spd_log_determinant(const Factored& f, mx::Stream s);

}  // namespace mlx_cholesky
