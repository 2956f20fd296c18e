// The factorization's kernels on Hopper. src/plan/hopper/factor.cpp has the algorithm.

#include "cuda/hopper/panel.cuh"

namespace mlx_cholesky::cuda::hopper {

namespace {

// No entry in row i of L exceeds sqrt(A(i, i)). Its unit is the power of two that puts that bound
// between 2^13 and 2^14, high in fp16's range. An entry that overflows even so belongs to a row
// whose pivot fails anyway.
__global__ void prepare(const __grid_constant__ Launch<PrepareArguments> launch) {
  const PrepareArguments& s = launch.arguments;
  void* scratch = launch.buffers[1];
  await_previous_launch();
  const long index = static_cast<long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < s.counter_count) at_byte<int>(scratch, s.layout.counters)[index] = 0;
  const int row = static_cast<int>(index % s.layout.padded_rows);
  const chol::Window a =
      chol::open_window(floats(launch, 0), s.batch, s.a, index / s.layout.padded_rows);
  const float entry = chol::get(chol::line_of(a, row), row);
  at_byte<double>(scratch, s.layout.pivots)[index] = entry;
  const int exponent = (__float_as_int(entry) >> 23 & 0xff) - 127;
  at_byte<float>(scratch, s.layout.units)[index] =
      __int_as_float(((exponent >> 1) - 13 + 127) << 23);
}

const Registration registered[] = {{"hopper_prepare", prepare},
                                   {"hopper_panel_2", panel<2>},
                                   {"hopper_panel_3", panel<3>},
                                   {"hopper_product_fp16", slab_product<Fp16>}};

}  // namespace

}  // namespace mlx_cholesky::cuda::hopper
