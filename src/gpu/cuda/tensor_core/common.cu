// The kernels that both tensor-core targets use as they are.

#include "gpu/cuda/tensor_core/packed.cuh"
#include "gpu/cuda/tensor_core/prepare.cuh"
#include "gpu/cuda/tensor_core/vectors.cuh"

namespace mlx_cholesky::cuda::tensor_core {

const Registration kCommonKernels[] = {
    {"tensor_core_split", split},
    {"tensor_core_pivots", start_pivots},
    {"tensor_core_vectors", solve_vectors},

    {"tensor_core_packed_128", factor_packed},
    {"tensor_core_packed_160", factor_packed},
};

}  // namespace mlx_cholesky::cuda::tensor_core
