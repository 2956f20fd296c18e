// Kernel launches, between the executor, which knows MLX, and the .cu files, which do not.
#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <mutex>
#include <vector>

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

// A kernel as one device runs it.
struct Function {
  cudaFunction_t handle;
  const void* symbol;
  bool starts_early;  // before the last launch ends: see await_previous_launch
};

// Each of these needs the device to be the current one.
class Card {
 public:
  static Card& of(int device);

  int multiprocessors() const { return multiprocessors_; }
  // Those that this device and build can run, the fastest last.
  const std::vector<plan::Target>& targets() const { return targets_; }

  // Whether the target's kernels can start before the last launch ends.
  bool starts_early(plan::Target target) const {
    return target == plan::Target::kHopper || ampere_starts_early_;
  }

  // Loads the kernel at its first use, and lets it take as much shared memory as the device gives.
  const Function& function_of(const plan::Kernel& kernel);

  explicit Card(int device);

 private:
  int multiprocessors_ = 0;
  int shared_bytes_ = 0;
  bool ampere_starts_early_ = false;
  std::vector<plan::Target> targets_;
  std::mutex mutex_;
  std::map<const plan::Kernel*, Function> loaded_;
};

// Throws unless `status` is success.
void check(cudaError_t status);

void launch(Card& card, cudaStream_t stream, const plan::Dispatch& dispatch,
            const AnyLaunch& parameter);

}  // namespace mlx_cholesky::cuda
