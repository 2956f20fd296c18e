// A pipeline in shared memory. A producer warp copies split tiles into a ring of slots, and the
// consumer warps multiply them. Both sides number the stages from zero, and stage s uses slot s
// modulo the number of slots.
#pragma once

#include "gpu/cuda/tensor_core/split_tile.cuh"

namespace mlx_cholesky::cuda::tensor_core {

// The ring holds the barriers and the scales. The slots are the kernel's own memory, for which it
// may have other uses.
//
// The thread blocks of a cluster need the same split tiles of B, which come last in a stage. Each
// loads one of them for all, so a slot is free only once all have released it.
template <typename Gpu, int Stages, int Count, int Cluster = 1>
class Ring {
 public:
  // By one thread. A barrier for the whole cluster must follow.
  __device__ void init(int consumer_warps) {
    for (int slot = 0; slot < Stages; ++slot) {
      ptx::mbarrier_init(&full_[slot], Gpu::kArrivalsOfCopies);
      ptx::mbarrier_init(&empty_[slot], (kLanes + Cluster - 1) * consumer_warps);
    }
    Gpu::fence_shared();
  }

  __device__ void produce(unsigned stage, Halves* slot, const SplitTile* const (&splits)[Count]) {
    Mbarrier& full = open(stage, Count * (sizeof(Halves) + sizeof(Scales)));
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if constexpr (Cluster > 1) {
        if (i >= Count - Cluster) {
          Gpu::copy_to_cluster(slot[i], splits[i]->halves, full, Count - 1 - i);
          Gpu::copy(scales(stage)[i], splits[i]->scales, full);
          continue;
        }
      }
      Gpu::copy(slot[i], splits[i]->halves, full);
      Gpu::copy(scales(stage)[i], splits[i]->scales, full);
    }
    Gpu::end_copies(full);
  }

  __device__ void produce(unsigned stage, Tile& slot, const Tile& tile) {
    Mbarrier& full = open(stage, sizeof(Tile));
    Gpu::copy(slot, tile, full);
    Gpu::end_copies(full);
  }

  __device__ void take(unsigned stage) {
    Gpu::wait(full_[stage % Stages], stage / Stages % 2);
    __syncwarp();
  }

  // A stage's scales stay valid until the next stage is released.
  __device__ Scales* scales(unsigned stage) { return scales_[stage % (Stages + 1)]; }

  // Every lane arrives for its own reads, which is an order that racecheck can follow.
  __device__ void release(unsigned stage) {
    ptx::mbarrier_arrive(&empty_[stage % Stages]);
    if constexpr (Cluster > 1) {
      static_assert(Cluster == 2);
      __syncwarp();
      if (lane_index() == 0) Gpu::arrive_at(1 - blockIdx.x % Cluster, empty_[stage % Stages]);
    }
  }

 private:
  __device__ Mbarrier& open(unsigned stage, int bytes) {
    if (stage >= Stages) Gpu::wait(empty_[stage % Stages], (stage / Stages - 1) % 2);
    Gpu::begin_copies(full_[stage % Stages], bytes);
    return full_[stage % Stages];
  }

  Scales scales_[Stages + 1][Count];
  Mbarrier full_[Stages];
  Mbarrier empty_[Stages];
};

// Spins until a flag has reached `least`, and returns it.
__device__ inline int await(const int* flag, int least) {
  int value;
  do value = atomic(flag).load(::cuda::memory_order_acquire);
  while (value < least);
  return value;
}

// Counts the warps that have stored their rows of this tile of a trailing update.
__device__ inline int* flag_of(void* scratch, const Updated& updated, int row, int col) {
  return static_cast<int*>(scratch) + updated.first + static_cast<long>(row) * updated.cols + col;
}

// A panel's consumers call `hand_over` once they have written a result, and its producer warp then
// publishes it. That way no consumer waits for the fence that publishing needs.
template <int Barrier>
__device__ void hand_over() {
  barrier_arrive<Barrier, kPanelThreads>();
}

template <int Barrier>
__device__ void take_over() {
  barrier_wait<Barrier, kPanelThreads>();
}

__device__ inline void publish(int* flag, int value) {
  __syncwarp();
  if (lane_index() == 0) atomic(flag).store(value, ::cuda::memory_order_release);
}

}  // namespace mlx_cholesky::cuda::tensor_core
