// How split tiles are copied and multiplied on any GPU from compute capability 8.0 on: by cp.async
// and mma.sync.
#pragma once

#include "gpu/cuda/tensor_core/split_tile.cuh"

namespace mlx_cholesky::cuda::tensor_core {

struct Ampere {
  static constexpr plan::Target kTarget = plan::Target::kAmpere;
  // The thread blocks of a factorization's panel that should fit a multiprocessor's registers.
  static constexpr int kResidentPanels = 2;

  // All lanes of the producer warp make the calls from `begin_copies` to `finish_producing`.
  static constexpr int kArrivalsOfCopies = kLanes;

  static __device__ void begin_copies(Mbarrier&, int) {}

  template <typename T>
  static __device__ void copy(T& shared, const T& global, Mbarrier&) {
    constexpr int kCount = sizeof(T) / sizeof(uint4);
    uint4* to = reinterpret_cast<uint4*>(&shared) + lane_index();
    const uint4* from = reinterpret_cast<const uint4*>(&global) + lane_index();
#pragma unroll 8
    for (int i = 0; i < kCount; i += kLanes) {
      if (i + kLanes <= kCount || i + lane_index() < kCount) copy_async(to + i, from + i);
    }
  }

  static __device__ void end_copies(Mbarrier& barrier) { arrive_after_copies(barrier); }

  static __device__ void finish_producing() { await_copies(); }

  // A cluster is one thread block here.
  static __device__ void sync_cluster() { __syncthreads(); }

  static __device__ void wait(Mbarrier& barrier, int parity) {
    while (!ptx::mbarrier_test_wait_parity(&barrier, parity)) {
    }
  }

  // Copies and products go through the same path to memory as loads and stores do.
  static __device__ void fence_global() {}
  static __device__ void fence_shared() {}

  // In a product, the producer warps call the first and the consumers the second. Only Hopper can
  // move registers between them.
  static __device__ void give_registers() {}
  static __device__ void take_registers() {}

  // product = A B^T for this warp's rows of A. `meanwhile` is work that needs no tensor core.
  template <Format Of, int Held, typename Callback = Nothing>
  static __device__ void multiply(float (&product)[Held], Halves& a, Halves* b,
                                  Callback meanwhile = {}) {
    meanwhile();
    const unsigned lane = threadIdx.x % kLanes;
    const int row = threadIdx.x / kLanes % kConsumerWarps * kWarpRows + lane % kWarpRows;
    const auto mma = [](float* d, const uint32_t* left, const uint32_t* right) {
      Of == Format::kTf32 ? mma_tf32(d, left, right) : mma_fp16(d, left, right);
    };
    constexpr int kQuarters = kChunks / 2;
    uint32_t a_high[kQuarters][4], a_low[kQuarters][4];
#pragma unroll
    for (int k = 0; k < kQuarters; ++k) {
      load_matrices(a_high[k], &a.at(kHigh, row, 2 * k + lane / kWarpRows));
      load_matrices(a_low[k], &a.at(kLow, row, 2 * k + lane / kWarpRows));
    }
#pragma unroll
    for (int j = 0; j < Held; j += 4) {
      float large[4] = {}, small[4] = {};
#pragma unroll
      for (int k = kQuarters - 1; k >= 0; --k) {
        uint32_t both[4];
        const uint4& first = b->at(lane < 16 ? kHigh : kLow, lane % 8, 2 * k + lane / 8 % 2);
        load_matrices(both, &first + j / 4 * kGroupChunks);
        mma(small, a_low[k], both);
        mma(large, a_high[k], both);
        mma(small, a_high[k], both + 2);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) product[j + i] = fmaf(small[i], 1 / kLowScale<Of>, large[i]);
    }
  }
};

}  // namespace mlx_cholesky::cuda::tensor_core
