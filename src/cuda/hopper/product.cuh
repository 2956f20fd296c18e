// C = S + sign A B^T from split operands: the trailing update, and large gemm dispatches.
//
// The views are those of metal/gemm.metal, but A and B are read from their slabs. One thread block
// stays on each multiprocessor and takes 128 x 128 tiles in turn. Its last warp feeds a ring of
// stages through TMA, and two warpgroups take 64 rows each; while one adds up a slab's product, the
// other has the tensor cores.
#pragma once

#include "cuda/hopper/split.cuh"
#include "cuda/metal_kernels.cuh"

namespace mlx_cholesky::cuda::hopper {

struct ProductStage {
  Slab a[2];
  unsigned char b_high[2][kHalfBytes];  // wgmma wants B's 128 rows in one piece
  unsigned char b_low[2][kHalfBytes];
};

static_assert(sizeof(ProductStage) == kStageBytes);

using ProductLaunch = Launch<ProductArguments>;

// The buffers, in the order of the record.
enum ProductBuffer { kProductS, kProductInfo, kProductC, kProductScratch };

template <typename Arguments>
__device__ float* floats(const Launch<Arguments>& launch, int buffer) {
  return static_cast<float*>(launch.buffers[buffer]);
}

__device__ inline chol::Window window_of_s(const ProductLaunch& u, long matrix) {
  const ProductArguments& p = u.arguments;
  return chol::open_input(floats(u, kProductS), floats(u, kProductC), p.batch, p.s, matrix);
}

struct ProductTask {
  long matrix;
  int top, left;
  int first_step, last_step;
  bool idle;
};

template <typename Format>
__device__ ProductTask product_task(const ProductLaunch& u, long index) {
  const ProductArguments& p = u.arguments;
  const long matrix = index / p.tiles_per_matrix;
  const int tile = static_cast<int>(index - matrix * p.tiles_per_matrix);
  const int cols = chol::pieces(p.c.cols, kWideTile);
  const chol::Place place = p.lower_tiles_only
                                ? chol::lower_tile(tile, cols)
                                : chol::any_tile(tile, chol::pieces(p.c.rows, kWideTile), cols);
  const int top = place.row * kWideTile, left = place.col * kWideTile;
  chol::Span span = chol::shared_columns(
      chol::corner(chol::open_window(nullptr, p.batch, p.a, 0), top, 0),
      chol::corner(chol::open_window(nullptr, p.batch, p.b, 0), left, 0), kWideTile);
  const bool is_above = !p.c.above && p.c.diagonal + top + kWideTile <= left;
  if (is_above || span.last <= span.first) span = {0, 0};
  const bool is_settled =
      p.info.rows > 0 && static_cast<const int*>(u.buffers[kProductInfo])[matrix] == 0;
  // Above the diagonal of a lower C that took over S, there are still zeros to write.
  const bool is_unchanged = span.last == 0 && p.s.in_output && !is_above && !p.mirrored;
  return {matrix,
          top,
          left,
          span.first / Format::kDepth,
          chol::pieces(span.last, Format::kDepth),
          is_settled || is_unchanged || (is_above && p.mirrored)};
}

// Starts S's tile on its way to the L2 cache. All lanes of the feeding warp call this.
__device__ inline void prefetch_tile(chol::Window tile) {
  if (chol::column_major(tile)) tile = chol::flipped(tile);
  constexpr int kLineFloats = 32;
  for (int row = lane_index(); row < kWideTile; row += chol::kLanes) {
    const chol::Line line = chol::line_of(tile, row);
    for (int col = 0; col <= kWideTile; col += kLineFloats) {
      const int inside = min(col, kWideTile - 1);
      if (!chol::holds(line, inside)) continue;
      asm volatile("prefetch.L2 [%0];" ::"l"(line.base + line.offset + inside * line.stride));
    }
  }
}

__device__ inline void fill_stage(ProductStage& stage, Barrier& full, const ProductLaunch& u,
                                  const ProductTask& task, int step) {
  const ProductArguments& p = u.arguments;
  void* scratch = u.buffers[kProductScratch];
  full.arrive_expecting(sizeof(ProductStage));
  for (int half = 0; half < 2; ++half) {
    // A slab past the last feeds only entries that are never stored, so the last will do for it.
    const Slab* a = slab_at(scratch, p.a_slabs, task.matrix,
                            min(task.top / kSlabRows + half, p.a_slabs.rows - 1), step);
    const Slab* b = slab_at(scratch, p.b_slabs, task.matrix,
                            min(task.left / kSlabRows + half, p.b_slabs.rows - 1), step);
    full.copy(&stage.a[half], a, sizeof(Slab));
    full.copy(stage.b_high[half], b->high, kHalfBytes);
    full.copy(stage.b_low[half], b->low, kHalfBytes);
  }
}

inline constexpr int kRunLength = kWideTile / 4;

// Whether a run's entries are all there, and can move as aligned pairs.
__device__ inline bool is_plain(chol::Line line) {
  return line.first <= 0 && line.last > chol::run_column<kRunGap>(kRunLength - 1) &&
         line.stride == 1 &&
         reinterpret_cast<uintptr_t>(line.base + line.offset) % sizeof(float2) == 0;
}

__device__ inline void read_run(float* values, chol::Line line) {
  if (!__all_sync(~0u, is_plain(line))) return chol::get_run<kRunLength, kRunGap>(values, line);
#pragma unroll
  for (int j = 0; j < kRunLength; j += 2) {
    const float* at = line.base + line.offset + chol::run_column<kRunGap>(j);
    const float2 pair = __ldcg(reinterpret_cast<const float2*>(at));
    values[j] = pair.x;
    values[j + 1] = pair.y;
  }
}

__device__ inline void write_run(float* out, chol::Line line, const float* values) {
  if (!__all_sync(~0u, is_plain(line)))
    return chol::put_run<kRunLength, kRunGap>(out, line, values);
#pragma unroll
  for (int j = 0; j < kRunLength; j += 2) {
    float* at = out + line.offset + chol::run_column<kRunGap>(j);
    *reinterpret_cast<float2*>(at) = make_float2(values[j], values[j + 1]);
  }
}

template <typename Format>
__device__ void finish_product(const ProductLaunch& u, const ProductTask& task, int top,
                               const float (&sum)[2 * kRunLength]) {
  const ProductArguments& p = u.arguments;
  const int left = task.left + run_start();
  const chol::Window src = chol::corner(window_of_s(u, task.matrix), top, left);
  float runs[2][kRunLength];
#pragma unroll
  for (int run = 0; run < 2; ++run) read_run(runs[run], chol::line_of(src, run_row(run)));

#pragma unroll
  for (int run = 0; run < 2; ++run) {
#pragma unroll
    for (int j = 0; j < kRunLength; ++j) {
      float product = sum[product_index(run, j)];
      if constexpr (Format::kScaled) {
        const float* units =
            at_byte<float>(u.buffers[kProductScratch], p.units) + task.matrix * p.padded_rows;
        product *= __ldg(units + top + run_row(run));
        product *= __ldg(units + left + chol::run_column<kRunGap>(j));
      }
      runs[run][j] = fmaf(p.sign, product, runs[run][j]);
    }
  }

  const chol::Window dst =
      chol::corner(chol::open_window(floats(u, kProductC), p.batch, p.c, task.matrix), top, left);
#pragma unroll
  for (int run = 0; run < 2; ++run) {
    if (!Format::kScaled && p.mirrored) {
      chol::put_mirrored_run<kRunLength, kRunGap>(floats(u, kProductC),
                                                  chol::corner(dst, run_row(run), 0), runs[run]);
    } else {
      write_run(floats(u, kProductC), chol::line_of(dst, run_row(run)), runs[run]);
    }
  }
}

template <typename Format>
__global__ void __launch_bounds__(kProductThreads, 1)
    slab_product(const __grid_constant__ ProductLaunch u) {
  extern __shared__ unsigned char shared[];
  __shared__ Barrier full[kProductStages], empty[kProductStages];
  ProductStage* stages = align_for_swizzle<ProductStage>(shared);
  if (threadIdx.x < kProductStages) {
    full[threadIdx.x].init(1);
    empty[threadIdx.x].init(kWorkerWarps);
  }
  __syncthreads();
  await_previous_launch();

  const long tasks = u.arguments.batch.count * u.arguments.tiles_per_matrix;
  int slot = 0, lap = 0;
  auto advance = [&] {
    if (++slot == kProductStages) slot = 0, lap ^= 1;
  };
  const int warpgroup = warp_index() / 4;
  if (warpgroup == kWorkerWarps / 4) {
    for (long index = blockIdx.x; index < tasks; index += gridDim.x) {
      const ProductTask task = product_task<Format>(u, index);
      if (task.idle) continue;
      for (int step = task.last_step - 1; step >= task.first_step; --step, advance()) {
        empty[slot].wait(lap - 1);
        if (lane_index() == 0) fill_stage(stages[slot], full[slot], u, task, step);
        __syncwarp();
      }
      prefetch_tile(chol::corner(window_of_s(u, task.matrix), task.top, task.left));
    }
    return;
  }
  for (long index = blockIdx.x; index < tasks; index += gridDim.x) {
    const ProductTask task = product_task<Format>(u, index);
    if (task.idle) continue;
    float sum[64] = {}, product[64];
    for (int step = task.last_step - 1; step >= task.first_step; --step, advance()) {
      const ProductStage& stage = stages[slot];
      full[slot].wait(lap);
      multiply_slabs<Format>(product, {stage.a[warpgroup].high, stage.a[warpgroup].low},
                             {stage.b_high, stage.b_low});
      __syncwarp();
      if (lane_index() == 0) empty[slot].arrive();
#pragma unroll
      for (int i = 0; i < 64; ++i) sum[i] += product[i];
    }
    finish_product<Format>(u, task, task.top + warpgroup * kSlabRows, sum);
  }
}

}  // namespace mlx_cholesky::cuda::hopper
