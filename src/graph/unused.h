// A failed matrix that the loss does not use must add zero to a gradient, and not zero times NaN.
#pragma once

#include "graph/masks.h"

namespace mlx_cholesky {

// For each matrix, 1 if any entry of its cotangent is other than zero, and else 0. It is (..., 1,
// 1).
mx::array is_used(const mx::array& cotangent, mx::Stream s);

// `x`, with zero for what is not finite in the matrices that are not used.
mx::array share_of(const mx::array& used, const mx::array& x, mx::Stream s);

}  // namespace mlx_cholesky
