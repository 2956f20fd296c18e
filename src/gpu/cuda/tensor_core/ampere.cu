// The kernels that multiply split tiles, for the `ampere` target.

#include "gpu/cuda/tensor_core/ampere.cuh"
#include "gpu/cuda/tensor_core/factor_panel.cuh"
#include "gpu/cuda/tensor_core/partials.cuh"
#include "gpu/cuda/tensor_core/product.cuh"
#include "gpu/cuda/tensor_core/solve_panel.cuh"

namespace mlx_cholesky::cuda::tensor_core {

__global__ void __launch_bounds__(ProductTask<Ampere>::kShape.threads, 1)
    ampere_product(const __grid_constant__ Launch<ProductArguments> launch) {
  multiply_tiles<Ampere>(launch);
}

const Registration kAmpereKernels[] = {{"ampere_factor_panel", factor_panel<Ampere>},
                                       {"ampere_solve_panel", solve_panel<Ampere>},
                                       {"ampere_partials", sum_partially<Ampere>},
                                       {"ampere_product", ampere_product}};

}  // namespace mlx_cholesky::cuda::tensor_core
