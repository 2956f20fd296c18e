// float32 products on tensor cores. Each entry is split into a high and a low half of 11 bits, and
//   A B^T = A_low B_high^T + A_high B_low^T + A_high B_high^T
// to within 2^-22 of each term. Tensor cores truncate as they add, so they sum only one slab at a
// time, small terms first, and the slabs are added up in ordinary float32.
#pragma once

#include <cuda_fp16.h>

#include "cuda/hopper/tma.cuh"
#include "plan/hopper/arguments.h"

namespace mlx_cholesky::cuda::hopper {

using namespace plan::hopper;

// A slab is laid out as wgmma reads it: all the high halves, then all
// the low ones. Slabs have the same bytes in global and in shared memory.
inline constexpr int kChunksPerRow = kRowBytes / sizeof(uint4);
inline constexpr int kHalfBytes = kSlabRows * kRowBytes;

struct Slab {
  uint4 high[kSlabRows * kChunksPerRow];
  uint4 low[kSlabRows * kChunksPerRow];
};

static_assert(sizeof(Slab) == kSlabBytes);

__device__ inline Slab* slab_at(void* scratch, const Slabs& slabs, long matrix, int row, int step) {
  return static_cast<Slab*>(scratch) + slabs.first + matrix * slabs.per_matrix +
         static_cast<long>(row) * slabs.depth + step;
}

template <typename T>
__device__ T* at_byte(void* scratch, long offset) {
  return reinterpret_cast<T*>(static_cast<char*>(scratch) + offset);
}

// wgmma's 128-byte swizzle, which spreads a column of chunks over the banks.
__device__ inline int chunk_index(int row, int chunk) {
  return row * kChunksPerRow + (chunk ^ row % 8);
}

template <typename T>
__device__ T* align_for_swizzle(unsigned char* shared) {
  return reinterpret_cast<T*>(shared + (0u - shared_address(shared)) % kSwizzleBytes);
}

#define ACC8(i)                                                                               \
  "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), \
      "+f"(d[i + 6]), "+f"(d[i + 7])
#define ACC32(i) ACC8(i), ACC8(i + 8), ACC8(i + 16), ACC8(i + 24)
#define FIRST_32                                                                               \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, " \
  "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FIRST_64                                                                                 \
  FIRST_32                                                                                       \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, " \
  "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

// After the descriptors, wgmma takes whether to add to D, the signs of A and of B (1: plus) and,
// for fp16, whether each is transposed (0: no).

// For the factorization, where a row's length is known beforehand and can be scaled into range.
struct Fp16 {
  static constexpr int kDepth = kRowBytes / 2;
  static constexpr bool kScaled = true;

  // Stores eight entries, times `scale`.
  static __device__ void split(Slab* slab, int index, const float (&values)[8], float scale) {
    uint32_t high[4], low[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float x = values[2 * i] * scale, y = values[2 * i + 1] * scale;
      const __half2 rounded = __floats2half2_rn(x, y);
      const __half2 rest = __floats2half2_rn(x - __low2float(rounded), y - __high2float(rounded));
      memcpy(&high[i], &rounded, sizeof(uint32_t));
      memcpy(&low[i], &rest, sizeof(uint32_t));
    }
    slab->high[index] = make_uint4(high[0], high[1], high[2], high[3]);
    slab->low[index] = make_uint4(low[0], low[1], low[2], low[3]);
  }

  template <int Accumulate>
  static __device__ void wgmma(float (&d)[32], uint64_t a, uint64_t b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" FIRST_32
                 "}, %32, %33, %34, 1, 1, 0, 0;"
                 : ACC32(0)
                 : "l"(a), "l"(b), "n"(Accumulate));
  }

  template <int Accumulate>
  static __device__ void wgmma(float (&d)[64], uint64_t a, uint64_t b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" FIRST_64
                 "}, %64, %65, %66, 1, 1, 0, 0;"
                 : ACC32(0), ACC32(32)
                 : "l"(a), "l"(b), "n"(Accumulate));
  }
};

// For everything else: half as fast, with float32's range.
struct Tf32 {
  static constexpr int kDepth = kRowBytes / 4;
  static constexpr bool kScaled = false;

  static __device__ void split(Slab* slab, int index, const float (&values)[4]) {
    uint32_t high[4], low[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // The largest floats must not round up to infinity. A true infinity lives on in `low`.
      asm("cvt.rna.satfinite.tf32.f32 %0, %1;" : "=r"(high[i]) : "f"(values[i]));
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(low[i]) : "f"(values[i] - __uint_as_float(high[i])));
    }
    slab->high[index] = make_uint4(high[0], high[1], high[2], high[3]);
    slab->low[index] = make_uint4(low[0], low[1], low[2], low[3]);
  }

  template <int Accumulate>
  static __device__ void wgmma(float (&d)[64], uint64_t a, uint64_t b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k8.f32.tf32.tf32 {" FIRST_64
                 "}, %64, %65, %66, 1, 1;"
                 : ACC32(0), ACC32(32)
                 : "l"(a), "l"(b), "n"(Accumulate));
  }
};

#undef FIRST_64
#undef FIRST_32
#undef ACC32
#undef ACC8

// An operand in shared memory.
struct Halves {
  const void* high;
  const void* low;
};

// Describes the `quarter`-th 32 bytes of each swizzled row to wgmma.
__device__ inline uint64_t descriptor(const void* half, int quarter) {
  // A descriptor counts in units of 16 bytes, and holds the low 18 bits of the address.
  constexpr int kUnit = 16, kAddressMask = (1 << 18) - 1;
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  constexpr uint64_t kEightRowsApart = uint64_t{kSwizzleBytes / kUnit} << 32;
  constexpr uint64_t kLeadingOffset = uint64_t{1} << 16;  // unused in a swizzled layout
  return kSwizzle128 | kEightRowsApart | kLeadingOffset |
         ((shared_address(half) & kAddressMask) / kUnit + quarter * (kRowBytes / 4 / kUnit));
}

// product = A B^T over one slab's depth, by a warpgroup. A has 64 rows, and B has 2 N.
template <typename Format, int N>
__device__ void multiply_slabs(float (&product)[N], Halves a, Halves b) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  Format::template wgmma<0>(product, descriptor(a.low, 0), descriptor(b.high, 0));
#pragma unroll
  for (int i = 1; i < 12; ++i) {
    Format::template wgmma<1>(product, descriptor(i < 4 ? a.low : a.high, i % 4),
                              descriptor(i / 4 == 1 ? b.low : b.high, i % 4));
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  // Keeps the compiler from reading the registers before the wait.
#pragma unroll
  for (float& entry : product) asm volatile("" : "+f"(entry)::"memory");
}

// A thread's share of its warpgroup's product is two runs, in the sense of metal/window.h.
inline constexpr int kRunGap = 8;

__device__ inline int run_row(int run) {
  return threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4 + run * kRunGap;
}

__device__ inline int run_start() {
  return threadIdx.x % 4 * 2;
}

// Where wgmma leaves the j-th entry of a run.
__device__ constexpr int product_index(int run, int j) {
  return j / 2 * 4 + run * 2 + j % 2;
}

}  // namespace mlx_cholesky::cuda::hopper
