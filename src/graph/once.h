// MLX's elementwise operations make a copy for each entry of a broadcast view's batch. These do the
// work once along such an axis, and give a view again. They have no derivatives.
#pragma once

#include "graph/sums.h"

namespace mlx_cholesky {

// `op` must be one primitive of MLX's, whose result has its operands' type.
mx::array once(mx::array (*op)(const mx::array&, mx::StreamOrDevice), const mx::array& x,
               mx::Stream s);
mx::array once(Elementwise op, const mx::array& x, const mx::array& y, mx::Stream s);
mx::array once(Elementwise op, const mx::array& x, double y, mx::Stream s);

}  // namespace mlx_cholesky
