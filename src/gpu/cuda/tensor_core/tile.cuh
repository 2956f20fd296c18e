// A 64 x 64 tile of floats, in shared memory and in the registers of four warps, the consumers.
#pragma once

#include "gpu/cuda/metal_kernels.cuh"
#include "gpu/cuda/tensor_core/ptx.cuh"
#include "plan/tensor_core/arguments.h"

namespace mlx_cholesky::cuda::tensor_core {

using namespace plan::tensor_core;
using chol::kBlock;
using chol::kLanes;
using chol::Window;

inline constexpr unsigned kAllLanes = ~0u;
inline constexpr int kConsumerWarps = chol::kTileThreads / kLanes;

__device__ inline void sync_consumers() {
  barrier_wait<1, chol::kTileThreads>();
}

// The padding keeps rows aligned for float4, and spreads them over the banks. It also has room for
// an entry beside each row, such as its pivot.
struct alignas(16) Tile {
  static constexpr int kPitch = kTile + 4;
  float at[kTile][kPitch];

  __device__ float& beside(unsigned row) {
    return at[row - row % kStep + row % kStep / 4][kTile + row % 4];
  }
  __device__ const float& beside(unsigned row) const {
    return const_cast<Tile*>(this)->beside(row);
  }

  __device__ void put_beside(int top, const float (&entries)[kStep]) {
    chol::write_row<4>(&at[top][kTile], entries);
    chol::write_row<4>(&at[top + 1][kTile], entries + 4);
  }
};
static_assert(sizeof(Tile) == kTileBytes);

// In registers, a tile lies as tensor cores leave a product. A warp has 16 rows. Each quad of lanes
// has two of them, 8 apart, and each lane two neighbouring columns in every step of 8. So a lane's
// part of a row is a run in the sense of metal/common/window.h.
inline constexpr int kWarpRows = kTile / kConsumerWarps;
inline constexpr int kQuad = 4;
inline constexpr int kHeld = kTile * kTile / chol::kTileThreads;

__device__ inline int run_row(int run) {
  return threadIdx.x / kLanes % kConsumerWarps * kWarpRows + lane_index() / kQuad + run * kStep;
}

__device__ inline int run_start() {
  return threadIdx.x % kQuad * 2;
}

// Which register holds the j-th entry of a run.
__device__ constexpr int held_index(int run, int j) {
  return j / 2 * 4 + run * 2 + j % 2;
}

// Whether a run's entries are all there, and can move as aligned pairs.
template <int Length>
__device__ bool is_plain(chol::Line line) {
  return line.first <= 0 && line.last > chol::run_column<kStep>(Length - 1) && line.stride == 1 &&
         reinterpret_cast<uintptr_t>(line.base + line.offset) % sizeof(float2) == 0;
}

template <int Held>
__device__ void read_held(float (&held)[Held], Window tile) {
  constexpr int kLength = Held / 2;
#pragma unroll
  for (int run = 0; run < 2; ++run) {
    const chol::Line line = chol::line_of(chol::corner(tile, 0, run_start()), run_row(run));
    float values[kLength];
    if (__all_sync(kAllLanes, is_plain<kLength>(line))) {
#pragma unroll
      for (int j = 0; j < kLength; j += 2) {
        const float* at = line.base + line.offset + chol::run_column<kStep>(j);
        const float2 pair = __ldcg(reinterpret_cast<const float2*>(at));
        values[j] = pair.x;
        values[j + 1] = pair.y;
      }
    } else {
      chol::get_each<kLength, kStep>(values, line);
    }
#pragma unroll
    for (int j = 0; j < kLength; ++j) held[held_index(run, j)] = values[j];
  }
}

template <int Held>
__device__ void write_held(float* out, Window tile, const float (&held)[Held], bool mirrored) {
  constexpr int kLength = Held / 2;
#pragma unroll
  for (int run = 0; run < 2; ++run) {
    const Window start = chol::corner(tile, run_row(run), run_start());
    const chol::Line line = chol::line_of(start, 0);
    float values[kLength];
#pragma unroll
    for (int j = 0; j < kLength; ++j) values[j] = held[held_index(run, j)];
    if (mirrored) {
      chol::put_mirrored_run<kLength, kStep>(out, start, values);
    } else if (__all_sync(kAllLanes, is_plain<kLength>(line))) {
#pragma unroll
      for (int j = 0; j < kLength; j += 2) {
        float* at = out + line.offset + chol::run_column<kStep>(j);
        *reinterpret_cast<float2*>(at) = make_float2(values[j], values[j + 1]);
      }
    } else {
      chol::put_run<kLength, kStep>(out, line, values);
    }
  }
}

// Adds a warp's rows to those of a tile without reading them, if all are plain. Tells whether so.
template <int Held>
__device__ bool add_held(float* out, Window tile, const float (&held)[Held]) {
#if __CUDA_ARCH__ >= 900
  constexpr int kLength = Held / 2;
  const Window start = chol::corner(tile, 0, run_start());
  const chol::Line lines[2] = {chol::line_of(start, run_row(0)), chol::line_of(start, run_row(1))};
  if (__all_sync(kAllLanes, is_plain<kLength>(lines[0]) && is_plain<kLength>(lines[1]))) {
#pragma unroll
    for (int i = 0; i < Held; i += 2) {
      add_pair(out + lines[i / 2 % 2].offset + i / 4 * kStep, held[i], held[i + 1]);
    }
    return true;
  }
#endif
  return false;
}

// One warp starts the top left of a window on its way to the L2 cache.
__device__ inline void prefetch_window(Window w, int rows, int cols) {
  constexpr int kLineFloats = 32;
  const bool flips = chol::column_major(w);
  if (flips) w = chol::flipped(w);
  const int length = flips ? rows : cols;
#pragma unroll 1
  for (int row = lane_index(); row < (flips ? cols : rows); row += kLanes) {
    const chol::Line line = chol::line_of(w, row);
#pragma unroll 1
    for (int col = 0; col <= length; col += kLineFloats) {
      const int inside = min(col, length - 1);
      if (chol::holds(line, inside)) prefetch(line.base + line.offset + inside * line.stride);
    }
  }
}

// A warp moves a 32 x 32 block, with its lanes side by side along the denser axis.
__device__ inline chol::Line line_for_lane(Window block) {
  return chol::line_of(chol::column_major(block) ? block : chol::flipped(block), lane_index());
}

__device__ inline void load_global(float (&values)[kBlock], Window block) {
  chol::get_each<kBlock, 2>(values, line_for_lane(block));
}

// Either way, a lane writes the diagonal entry of its own index.
template <int Pitch>
__device__ void store_shared(float* block, const float (&values)[kBlock], bool column_major) {
  if (column_major) return chol::write_row<kBlock>(block + lane_index() * Pitch, values);
#pragma unroll
  for (int j = 0; j < kBlock; ++j) block[j * Pitch + lane_index()] = values[j];
}

__device__ inline int block_top() {
  return threadIdx.x / kLanes % 2 * kBlock;
}

__device__ inline int block_left() {
  return threadIdx.x / kLanes / 2 % 2 * kBlock;
}

// Entries that the window lacks become zero.
__device__ inline void load_tile(Tile& tile, Window w) {
  float values[kBlock];
  load_global(values, chol::corner(w, block_top(), block_left()));
  store_shared<Tile::kPitch>(&tile.at[block_top()][block_left()], values, chol::column_major(w));
}

// A divisor is a tile of L with the reciprocals of its diagonal beside it.
__device__ inline void load_divisor(Tile& tile, Window l, bool unit_diagonal) {
  load_tile(tile, l);
  if (block_top() != block_left()) return;
  const int row = block_top() + lane_index();
  tile.beside(row) = chol::reciprocal_of(tile.at[row][row], unit_diagonal);
}

// With `failed`, NaN takes the place of every entry.
__device__ inline void store_tile(float* out, Window w, const Tile& tile, bool failed = false) {
  float values[kBlock];
  if (chol::column_major(w)) {
    chol::read_row<kBlock>(values, &tile.at[block_top() + lane_index()][block_left()]);
  } else {
#pragma unroll
    for (int j = 0; j < kBlock; ++j)
      values[j] = tile.at[block_top() + j][block_left() + lane_index()];
  }
  if (failed) {
#pragma unroll
    for (float& value : values) value = NAN;
  }
  chol::put_run<kBlock, 2>(out, line_for_lane(chol::corner(w, block_top(), block_left())), values);
}

}  // namespace mlx_cholesky::cuda::tensor_core
