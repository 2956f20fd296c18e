// A ring of stages in shared memory. One warp feeds it with slabs, and the others multiply them.
// Both sides count their turns from zero.
#pragma once

#include "cuda/tuned/slab.cuh"

namespace mlx_cholesky::cuda::tuned {

// The stages themselves are the kernel's, which may have other uses for their memory.
//
// In a cluster of thread blocks, the last so many slabs of a turn are the same for all. Each thread
// block fetches one of them for everyone, so a stage is free only once all have released it.
template <typename Gpu, int Stages, int Count, int Cluster = 1>
class Ring {
 public:
  // By one thread. A barrier for the whole cluster must follow.
  __device__ void init(int worker_warps) {
    for (int slot = 0; slot < Stages; ++slot) {
      mbarrier_init(full_[slot], Gpu::kArrivalsOfCopies);
      mbarrier_init(empty_[slot], (kLanes + Cluster - 1) * worker_warps);
    }
    Gpu::fence_shared();
  }

  __device__ void feed(unsigned turn, Halves* stage, const Slab* const (&slabs)[Count]) {
    Mbarrier& full = open(turn, Count * (sizeof(Halves) + sizeof(Scales)));
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if constexpr (Cluster > 1) {
        if (i >= Count - Cluster) {
          Gpu::copy_to_cluster(stage[i], slabs[i]->halves, full, Count - 1 - i);
          Gpu::copy(scales(turn)[i], slabs[i]->scales, full);
          continue;
        }
      }
      Gpu::copy(stage[i], slabs[i]->halves, full);
      Gpu::copy(scales(turn)[i], slabs[i]->scales, full);
    }
    Gpu::end_copies(full);
  }

  __device__ void feed(unsigned turn, Tile& stage, const Tile& tile) {
    Mbarrier& full = open(turn, sizeof(Tile));
    Gpu::copy(stage, tile, full);
    Gpu::end_copies(full);
  }

  __device__ void take(unsigned turn) {
    Gpu::wait(full_[turn % Stages], turn / Stages % 2);
    __syncwarp();
  }

  // A turn's scales last until the next turn is released.
  __device__ Scales* scales(unsigned turn) { return scales_[turn % (Stages + 1)]; }

  // Every lane arrives for its own reads, which is an order that racecheck can follow.
  __device__ void release(unsigned turn) {
    mbarrier_arrive(empty_[turn % Stages]);
    if constexpr (Cluster > 1) {
      static_assert(Cluster == 2);
      __syncwarp();
      if (lane_index() == 0) Gpu::arrive_at(1 - blockIdx.x % Cluster, empty_[turn % Stages]);
    }
  }

 private:
  __device__ Mbarrier& open(unsigned turn, int bytes) {
    if (turn >= Stages) Gpu::wait(empty_[turn % Stages], (turn / Stages - 1) % 2);
    Gpu::begin_copies(full_[turn % Stages], bytes);
    return full_[turn % Stages];
  }

  Scales scales_[Stages + 1][Count];
  Mbarrier full_[Stages];
  Mbarrier empty_[Stages];
};

// Spins until a flag has reached `least`, and returns it.
__device__ inline int await(const int* flag, int least) {
  int value;
  do value = load_acquire(flag);
  while (value < least);
  return value;
}

// Counts the warps that have stored their rows of this tile of a trailing update.
__device__ inline int* flag_of(void* scratch, const Updated& updated, int row, int col) {
  return static_cast<int*>(scratch) + updated.first + static_cast<long>(row) * updated.cols + col;
}

// Once a panel's workers have called `hand_over`, its feeding warp can publish what they wrote. The
// fence that this takes then stalls no worker.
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
  if (lane_index() == 0) store_release(flag, value);
}

}  // namespace mlx_cholesky::cuda::tuned
