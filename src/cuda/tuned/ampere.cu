// The kernels that multiply slabs, for the `ampere` target.

#include "cuda/tuned/ampere.cuh"
#include "cuda/tuned/factor_panel.cuh"
#include "cuda/tuned/product.cuh"
#include "cuda/tuned/solve_panel.cuh"

namespace mlx_cholesky::cuda::tuned {

__global__ void __launch_bounds__(ProductTask<Ampere>::kShape.threads, 1)
    ampere_product(const __grid_constant__ Launch<ProductArguments> launch) {
  multiply_tiles<Ampere>(launch);
}

const Registration kAmpereKernels[] = {{"ampere_factor_panel", factor_panel<Ampere>},
                                       {"ampere_solve_panel", solve_panel<Ampere>},
                                       {"ampere_product", ampere_product}};

}  // namespace mlx_cholesky::cuda::tuned
