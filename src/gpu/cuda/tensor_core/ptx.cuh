// Instructions that every GPU from compute capability 8.0 on has, and that C++ cannot spell.
#pragma once

#include <cstdint>
#include <cuda/atomic>
#include <cuda/ptx>

namespace mlx_cholesky::cuda::tensor_core {

// The kernel's dynamic shared memory, aligned for wgmma's swizzle.
template <typename T>
__device__ T& shared_memory() {
  extern __shared__ __align__(1024) unsigned char shared_bytes[];
  return *reinterpret_cast<T*>(shared_bytes);
}

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Keeps the compiler from moving a use of these registers past the instructions around this.
template <int Count>
__device__ void pin(float (&registers)[Count]) {
#pragma unroll
  for (float& each : registers) asm volatile("" : "+f"(each)::"memory");
}

// Barriers for some of a thread block's warps. Number 0 is that of __syncthreads.
template <int Number, int Threads>
__device__ void barrier_wait() {
  asm volatile("bar.sync %0, %1;" ::"n"(Number), "n"(Threads) : "memory");
}

template <int Number, int Threads>
__device__ void barrier_arrive() {
  asm volatile("bar.arrive %0, %1;" ::"n"(Number), "n"(Threads) : "memory");
}

// An mbarrier's phase ends once all its arrivals are in.
using Mbarrier = uint64_t;

namespace ptx = ::cuda::ptx;

__device__ inline void copy_async(float* shared, const float* global) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(shared)),
               "l"(__cvta_generic_to_global(global))
               : "memory");
}

__device__ inline void copy_async(uint4* shared, const uint4* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
               "l"(__cvta_generic_to_global(global))
               : "memory");
}

__device__ inline void await_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

__device__ inline void arrive_after_copies(Mbarrier& barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&barrier))
               : "memory");
}

__device__ inline void prefetch(const float* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(global)));
}

// From compute capability 9.0 on. The L2 cache does the sums, so nothing waits for a load.
__device__ inline void add_pair(float* global, float x, float y) {
  asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(__cvta_generic_to_global(global)),
               "f"(x), "f"(y)
               : "memory");
}

// A word that passes between thread blocks.
template <typename T>
__device__ auto atomic(const T* word) {
  return ::cuda::atomic_ref<T, ::cuda::thread_scope_device>(*const_cast<T*>(word));
}

// Four 8 x 8 matrices of fp16. Each lane points at one row, and gets two entries of each matrix.
__device__ inline void load_matrices(uint32_t (&pairs)[4], const uint4* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(shared_address(row))
               : "memory");
}

// D += A B^T by a warp, where D is 16 x 8. The depth is 16 in fp16, and 8 in TF32.
#define MMA(shape_and_types)                                             \
  asm("mma.sync.aligned." shape_and_types                                \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                   \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

__device__ inline void mma_fp16(float* d, const uint32_t* a, const uint32_t* b) {
  MMA("m16n8k16.row.col.f32.f16.f16.f32");
}

__device__ inline void mma_tf32(float* d, const uint32_t* a, const uint32_t* b) {
  MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
}

#undef MMA

}  // namespace mlx_cholesky::cuda::tensor_core
