// A normal log-density's gradient in its covariance C = L L^T.
#pragma once

#include "primitives/spd.h"

namespace mlx_cholesky {

// False where a density's value is not finite and its weight is zero. Such a point adds zero to
// every gradient, and not 0 times NaN.
mx::array contributes(const mx::array& value, const mx::array& weight, mx::Stream s);

// The sum of weight (alpha alpha^T - C^-1) / 2 over the points that contribute and share an L.
mx::array covariance_gradient(const Factored& cov, const mx::array& alpha, const mx::array& weight,
                              const mx::array& value, mx::Stream s);

}  // namespace mlx_cholesky
