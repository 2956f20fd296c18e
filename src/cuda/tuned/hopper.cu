// The kernels that multiply slabs, for the `hopper` target.

#include "cuda/tuned/factor_panel.cuh"
#include "cuda/tuned/hopper.cuh"
#include "cuda/tuned/product.cuh"
#include "cuda/tuned/solve_panel.cuh"

namespace mlx_cholesky::cuda::tuned {

__global__ void __cluster_dims__(ProductTask<Hopper>::kCluster)
    __launch_bounds__(ProductTask<Hopper>::kShape.threads, 1)
        hopper_product(const __grid_constant__ Launch<ProductArguments> launch) {
  multiply_tiles<Hopper>(launch);
}

const Registration kHopperKernels[] = {{"hopper_factor_panel", factor_panel<Hopper>},
                                       {"hopper_solve_panel", solve_panel<Hopper>},
                                       {"hopper_product", hopper_product}};

}  // namespace mlx_cholesky::cuda::tuned
