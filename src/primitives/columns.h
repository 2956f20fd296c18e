// A triangular root R as the derivatives of an update need it: with an inverse.
//
// The root of V V^T may have columns of zeros. With the identity's columns in their place, it is
// the factor of V V^T plus a constant. The derivatives are then those of a factorization that takes
// the filled columns first, so a tangent may have entries above the diagonal in the other rows.
#pragma once

#include <optional>

#include "primitives/primitives.h"

namespace mlx_cholesky {

struct Columns {
  // The T for which T + T^T = X, and which is lower triangular with the filled columns first.
  Operand half(const mx::array& x, mx::Stream s) const;

  // Where R's tangent can be other than zero. Only with `filled`.
  mx::array varies(mx::Stream s) const;

  Triangle tangent_triangle() const { return filled ? Triangle::kFull : Triangle::kLower; }

  // NaN if its rows are dependent to within rounding, since a derivative would then be noise.
  Operand regular;

  // A column of flags for R's columns. Without it, all are taken to be filled.
  std::optional<mx::array> filled;
};

// Zero for each triangle, as (..., 1, 1), or NaN if its rows are dependent to within rounding.
mx::array nan_if_dependent(const mx::array& l, mx::Stream s);

Columns all_columns(const mx::array& r, mx::Stream s);

// For the root of V V^T.
Columns filled_columns(const mx::array& r, const mx::array& v, mx::Stream s);

}  // namespace mlx_cholesky
