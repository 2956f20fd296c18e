// The kernels that multiply split tiles, for the `hopper` target.

#include "gpu/cuda/tensor_core/factor_panel.cuh"
#include "gpu/cuda/tensor_core/hopper.cuh"
#include "gpu/cuda/tensor_core/partials.cuh"
#include "gpu/cuda/tensor_core/product.cuh"
#include "gpu/cuda/tensor_core/solve_panel.cuh"

namespace mlx_cholesky::cuda::tensor_core {

__global__ void __cluster_dims__(ProductTask<Hopper>::kCluster)
    __launch_bounds__(ProductTask<Hopper>::kShape.threads, 1)
        hopper_product(const __grid_constant__ Launch<ProductArguments> launch) {
  multiply_tiles<Hopper>(launch);
}

const Registration kHopperKernels[] = {{"hopper_factor_panel", factor_panel<Hopper>},
                                       {"hopper_solve_panel", solve_panel<Hopper>},
                                       {"hopper_partials", sum_partially<Hopper>},
                                       {"hopper_product", hopper_product}};

}  // namespace mlx_cholesky::cuda::tensor_core
