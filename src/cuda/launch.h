// Kernel launches, between the executor, which knows MLX, and the .cu files, which do not.
#pragma once

#include <cuda_runtime_api.h>

#include "plan/plan.h"

namespace mlx_cholesky::cuda {

// The one parameter of every kernel: the buffers that its record binds, and its arguments.
template <typename Arguments>
struct Launch {
  void* buffers[plan::kMaxBindings];
  Arguments arguments;
};

// The same, with room for any kernel's arguments.
using AnyLaunch = Launch<std::byte[plan::kMaxArgumentBytes]>;

// Each .cu file has one of these for each of its kernels, under the name in the kernel's record.
struct Registration {
  template <typename Arguments>
  Registration(const char* name, void (*function)(Launch<Arguments>))
      : Registration(name, reinterpret_cast<const void*>(function)) {}
  Registration(const char* name, const void* function);
};

const void* function_of(const plan::Kernel& kernel);

struct Card {
  int multiprocessors;
  bool is_hopper;  // and the kernels were compiled for it
};

const Card& card_of(int device);

// Throws unless `status` is success.
void check(cudaError_t status);

void launch(const Card& card, cudaStream_t stream, const plan::Dispatch& dispatch,
            const AnyLaunch& parameter);

}  // namespace mlx_cholesky::cuda
