#pragma once

#include "mlx/array.h"

namespace mlx_cholesky {

// Gives `x` a buffer of its own in the host's memory, which Metal shares, or throws.
void allocate(mlx::core::array& x);

}  // namespace mlx_cholesky
