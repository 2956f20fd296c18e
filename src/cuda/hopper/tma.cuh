// Bulk copies into shared memory by the Tensor Memory Accelerator (TMA), the barriers that they
// complete on, and flags between thread blocks.
#pragma once

#include <cstdint>

namespace mlx_cholesky::cuda::hopper {

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// An mbarrier. A phase ends once all arrivals, and all bytes that they announced, are in.
class Barrier {
 public:
  // A __syncthreads must follow.
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  // Only the phase's parity counts. Phase -1 has always ended.
  __device__ void wait(int phase) {
    uint32_t ended = 0;
    while (!ended) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
          "selp.u32 %0, 1, 0, p; }"
          : "=r"(ended)
          : "r"(address()), "r"(phase & 1)
          : "memory");
    }
  }

  __device__ void copy(void* shared, const void* global, int bytes) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(shared_address(shared)),
        "l"(__cvta_generic_to_global(global)), "r"(bytes), "r"(address())
        : "memory");
  }

 private:
  __device__ uint32_t address() const { return shared_address(&state_); }

  uint64_t state_;
};

// Makes what the whole thread block has written visible to whoever then sees `value` in the
// counter.
__device__ inline void publish(int* counter, int value) {
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("st.release.gpu.b32 [%0], %1;" ::"l"(counter), "r"(value) : "memory");
  }
}

// Spins until the counter has reached `least`, and returns it.
__device__ inline int await(const int* counter, int least) {
  int value;
  do {  // an acquiring load would empty the L1 cache under this multiprocessor's other work
    asm volatile("ld.relaxed.gpu.b32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  } while (value < least);
  asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  return value;
}

// Lets bulk copies see the global memory that this thread has just acquired.
__device__ inline void fence_bulk_copies() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

}  // namespace mlx_cholesky::cuda::hopper
