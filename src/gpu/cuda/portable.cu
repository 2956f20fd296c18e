// The Metal kernels' entry points as CUDA kernels.

#include <algorithm>
#include <string_view>
#include <utility>

#include "gpu/cuda/metal_kernels.cuh"
#include "kernel_list.h"

namespace mlx_cholesky::cuda {

namespace {

#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr int kMostResident = 2048;
#else
constexpr int kMostResident = 1024;  // Every card's multiprocessor holds as many.
#endif

// The threads that must fit a multiprocessor, which caps the registers. Kernels in the serial chain
// of a large matrix want registers, and those for batches want many threads. The first
// prefix that matches counts.
constexpr int resident_threads(std::string_view name) {
  constexpr std::pair<std::string_view, int> kUnusual[] = {
      {"small_32_strided", 512},
      {"small", 1024},
      {"solve_small", 1024},
      {"potf2", 768},
      {"solve_medium", 768},
      {"medium", 640},
      {"solve_tiny", 1536},
      {"any_entry", 1536},
      {"drop_unused", 1536},
      {"gemm_thin_1_4", 2048},
      {"gemm_thin_1_8", 1536},
      {"gemm_thin_4", 1024},
      {"gram_8", 1024},
      {"gram_16", 768},
      {"gram_24", 640},
      {"gram_32", 512},
      {"gram_40", 512},
      {"gemm_small_24", 640},
      {"gemm_small_32", 512},
      {"gemm_small", 1024},
      {"pivoted_small", 512},
      {"update_wave", 512},
      {"pivoted_column", 512},
      {"trsm_wide_8", 1024},
      {"trsm_wide", 512},
      {"distances", 512},
      {"difference", 768},
      {"trsv", 256},
      {"gemm", 256},
      {"rotate_rows", 768},
      {"dots", 768},
      {"trsm_narrow", 256},
  };
  for (const auto& [kernel, threads] : kUnusual) {
    if (name.substr(name.find('_') + 1).starts_with(kernel))
      return std::min(threads, kMostResident);
  }
  return 384;
}

// Becomes whichever pointer a kernel takes.
struct AnyPointer {
  void* address;
  template <typename T>
  __device__ operator T*() const {
    return static_cast<T*>(address);
  }
};

// After its buffers, a kernel takes its arguments, its group, its simdgroup and its lane.
template <typename... Parameters>
constexpr size_t count_buffers(void (*)(Parameters...)) {
  return sizeof...(Parameters) - 4;
}

#define PORTABLE_KERNEL(name, Arguments, threads)                                               \
  template <size_t... Index>                                                                    \
  __device__ __forceinline__ void call_##name(const Launch<Arguments>& launch,                  \
                                              std::index_sequence<Index...>) {                  \
    ::name(AnyPointer{launch.buffers[Index]}..., launch.arguments, group_index(), warp_index(), \
           lane_index());                                                                       \
  }                                                                                             \
  constexpr size_t kBuffersOf_##name = count_buffers(static_cast<decltype(&::name)>(nullptr));  \
  __global__ void __launch_bounds__(threads, resident_threads(#name) / (threads))               \
      name(const __grid_constant__ Launch<Arguments> launch) {                                  \
    await_previous_launch();                                                                    \
    call_##name(launch, std::make_index_sequence<kBuffersOf_##name>{});                         \
  }                                                                                             \
  const Registration registered_##name(#name, name);

FOR_EACH_PORTABLE_KERNEL(PORTABLE_KERNEL)

}  // namespace

}  // namespace mlx_cholesky::cuda
