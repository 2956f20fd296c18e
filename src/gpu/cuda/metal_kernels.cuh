// Compiles the flattened Metal source as CUDA device functions. The macros that this takes are gone
// again at the end of the file.
#pragma once

// Every system header comes before the macros.
#include <cuda_runtime.h>

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <type_traits>

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define THREADGROUP_ARRAY(T, name, count) __shared__ __align__(16) T name[count]

// CUDA's __device__ expands to the word `device`, which is about to mean nothing.
#pragma push_macro("__device__")
#undef __device__
#define METAL_FUNC inline __attribute__((always_inline)) __attribute__((__device__))
#define kernel METAL_FUNC
#define device
#define constant
#define thread
#define threadgroup

// CUDA has types of these names, without Metal's constructors.
#define short2 metal_short2
#define int2 metal_int2
#define uint3 metal_uint3
#define ulong2 metal_ulong2
#define ulong3 metal_ulong3
#define float2 metal_float2
#define float4 metal_float4

#include "kernels.metal"

#undef float4
#undef float2
#undef ulong3
#undef ulong2
#undef uint3
#undef int2
#undef short2
#undef threadgroup
#undef thread
#undef constant
#undef device
#undef kernel
#undef METAL_FUNC
#pragma pop_macro("__device__")

#include "gpu/cuda/launch.h"

namespace mlx_cholesky::cuda {

// The shuffle tells the compiler that a warp's lanes agree, so branches on this cannot diverge.
__device__ inline int warp_index() {
  return __shfl_sync(~0u, static_cast<int>(threadIdx.x) / chol::kLanes, 0);
}

__device__ inline int lane_index() {
  return static_cast<int>(threadIdx.x) % chol::kLanes;
}
__device__ inline metal_uint3 group_index() {
  return {blockIdx.x, blockIdx.y, blockIdx.z};
}

// The next launch may start once every thread block of this one has said so, and there is room.
__device__ inline void admit_next_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Every kernel starts with this, but for a panel that runs beside a trailing update.
__device__ inline void await_previous_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  admit_next_launch();
}

}  // namespace mlx_cholesky::cuda
