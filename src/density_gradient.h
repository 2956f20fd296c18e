// G = weight (alpha alpha^T - (L L^T)^-1) / 2 in one step, for small matrices, under the rules of
// gpu.h and cpu/cpu.h. `alpha` is a column and `weight` one entry. A zero weight gives zeros,
// whatever the others hold.
#pragma once

#include "mlx/array.h"
#include "mlx/stream.h"

namespace mlx_cholesky {

inline constexpr int kMaxDensityOrder = 64;

namespace gpu {
void density_gradient(const mlx::core::array& l, const mlx::core::array& alpha,
                      const mlx::core::array& weight, mlx::core::array& g,
                      mlx::core::Stream stream);
}

namespace cpu {
void density_gradient(const mlx::core::array& l, const mlx::core::array& alpha,
                      const mlx::core::array& weight, mlx::core::array& g,
                      mlx::core::Stream stream);
}

}  // namespace mlx_cholesky
