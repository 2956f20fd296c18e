// How split tiles are copied and multiplied on compute capability 9.0: by the TMA and wgmma. The
// members mean what they do in ampere.cuh.
#pragma once

#include "gpu/cuda/tensor_core/split_tile.cuh"

namespace mlx_cholesky::cuda::tensor_core {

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

#define WGMMA(shape_and_types, operands, ...)                                   \
  asm volatile("wgmma.mma_async.sync.aligned." shape_and_types " " operands ";" \
               : __VA_ARGS__                                                    \
               : "l"(a), "l"(b), "n"(int{Accumulate}))

// D = A B^T, or D += A B^T, by four warps and 32 bytes deep. The last operands say that neither A
// nor B is negated or transposed.
template <Format Of, bool Accumulate>
__device__ void wgmma(float (&d)[32], uint64_t a, uint64_t b) {
  if constexpr (Of != Format::kTf32) {
    WGMMA("m64n64k16.f32.f16.f16", "{" FIRST_32 "}, %32, %33, %34, 1, 1, 0, 0", ACC32(0));
  } else {
    WGMMA("m64n64k8.f32.tf32.tf32", "{" FIRST_32 "}, %32, %33, %34, 1, 1", ACC32(0));
  }
}

template <Format Of, bool Accumulate>
__device__ void wgmma(float (&d)[64], uint64_t a, uint64_t b) {
  if constexpr (Of != Format::kTf32) {
    WGMMA("m64n128k16.f32.f16.f16", "{" FIRST_64 "}, %64, %65, %66, 1, 1, 0, 0", ACC32(0),
          ACC32(32));
  } else {
    WGMMA("m64n128k8.f32.tf32.tf32", "{" FIRST_64 "}, %64, %65, %66, 1, 1", ACC32(0), ACC32(32));
  }
}

#undef WGMMA
#undef FIRST_64
#undef FIRST_32
#undef ACC32
#undef ACC8

// Describes a quarter of the columns of one half of a split tile to wgmma. Addresses and strides
// count chunks.
__device__ inline uint64_t descriptor(const Halves& split, Half half, int quarter) {
  constexpr uint64_t kSwizzle128 = 1ull << 62;
  constexpr uint64_t kGroupStride = uint64_t{kGroupChunks} << 32;
  constexpr uint32_t kUnusedStride = 1 << 16, kAddressBits = 0x3ffff;
  const uint32_t start = (shared_address(&split) & kAddressBits) / sizeof(uint4);
  return kSwizzle128 | kGroupStride | (kUnusedStride + start + half * 8 * kChunks + 2 * quarter);
}

struct Hopper {
  static constexpr plan::Target kTarget = plan::Target::kHopper;
  static constexpr int kResidentPanels = 3;
  static constexpr int kArrivalsOfCopies = 1;

  // The barrier's phase ends once this many bytes are in.
  static __device__ void begin_copies(Mbarrier& barrier, int bytes) {
    if (lane_index() != 0) return;
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
        "r"(bytes)
        : "memory");
  }

  template <typename T>
  static __device__ void copy(T& shared, const T& global, Mbarrier& barrier) {
    if (lane_index() != 0) return;
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(shared_address(&shared)),
        "l"(__cvta_generic_to_global(&global)), "n"(sizeof(T)), "r"(shared_address(&barrier))
        : "memory");
  }

  // The thread block of this rank copies into the same place in both of a cluster.
  template <typename T>
  static __device__ void copy_to_cluster(T& shared, const T& global, Mbarrier& barrier, int rank) {
    constexpr uint16_t kBoth = 0b11;
    if (lane_index() != 0 || blockIdx.x % 2 != rank) return;
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
        "[%0], [%1], %2, [%3], %4;" ::"r"(shared_address(&shared)),
        "l"(__cvta_generic_to_global(&global)), "n"(sizeof(T)), "r"(shared_address(&barrier)),
        "h"(kBoth)
        : "memory");
  }

  static __device__ void arrive_at(int rank, Mbarrier& barrier) {
    asm volatile(
        "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; "
        "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(shared_address(&barrier)),
        "r"(rank)
        : "memory");
  }

  static __device__ void sync_cluster() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  }

  static __device__ void end_copies(Mbarrier&) { __syncwarp(); }

  static __device__ void finish_producing() {}

  static __device__ void wait(Mbarrier& barrier, int parity) {
    uint32_t ended = 0;
    while (!ended) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
          "selp.u32 %0, 1, 0, p; }"
          : "=r"(ended)
          : "r"(shared_address(&barrier)), "r"(parity)
          : "memory");
    }
  }

  // These let the TMA and wgmma see what this thread has written or acquired.
  static __device__ void fence_global() { asm volatile("fence.proxy.async.global;" ::: "memory"); }
  static __device__ void fence_shared() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  // A wide product needs more registers than an even share, so the producer warps give up theirs.
  static __device__ void give_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 56;"); }
  static __device__ void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 224;"); }

  template <Format Of, int Held, typename Callback = Nothing>
  static __device__ void multiply(float (&product)[Held], Halves& a, Halves* b,
                                  Callback meanwhile = {}) {
    constexpr bool kIsWide = Of == Format::kWideFp16;
    float apart[Held];
    float (&small)[Held] = kIsWide ? apart : product;
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    add_term<Of, false>(small, a, kLow, *b, kHigh);
    add_term<Of, true>(small, a, kHigh, *b, kLow);
    add_term<Of, !kIsWide>(product, a, kHigh, *b, kHigh);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    meanwhile();
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(product);
    if constexpr (kIsWide) {
      pin(small);
#pragma unroll
      for (int i = 0; i < Held; ++i) product[i] = fmaf(small[i], 1 / kLowScale<Of>, product[i]);
    }
  }

 private:
  template <Format Of, bool Accumulate, int Held>
  static __device__ void add_term(float (&d)[Held], Halves& a, Half of_a, Halves& b, Half of_b) {
    wgmma<Of, Accumulate>(d, descriptor(a, of_a, 3), descriptor(b, of_b, 3));
#pragma unroll
    for (int quarter = 2; quarter >= 0; --quarter) {
      wgmma<Of, true>(d, descriptor(a, of_a, quarter), descriptor(b, of_b, quarter));
    }
  }
};

}  // namespace mlx_cholesky::cuda::tensor_core
