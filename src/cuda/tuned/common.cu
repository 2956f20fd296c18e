// The kernels that both tuned targets use as they are.

#include "cuda/tuned/packed.cuh"
#include "cuda/tuned/prepare.cuh"
#include "cuda/tuned/vectors.cuh"

namespace mlx_cholesky::cuda::tuned {

const Registration kCommonKernels[] = {
    {"tuned_split", split},
    {"tuned_pivots", start_pivots},
    {"tuned_vectors", solve_vectors},

    {"tuned_packed_128", factor_packed},
    {"tuned_packed_160", factor_packed},
};

}  // namespace mlx_cholesky::cuda::tuned
