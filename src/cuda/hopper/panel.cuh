// One launch factors a whole strip, left-looking, with a thread block for each tile (i, j):
//   C = A(i, j) - sum of L(i, k) L(j, k)^T over the strip's k < j      on tensor cores
//   L(j, j) L(j, j)^T = C   or   L(i, j) L(j, j)^T = C                 by metal/tile.h
//
// A thread block takes each term as soon as it exists, so little but the last term lies between one
// diagonal tile and the next. `progress` counts the finished tiles in each row of tiles. Thread
// blocks draw tickets in an order that puts a tile after all that it needs, so whatever one waits
// for is already running, and no schedule can deadlock.
//
// The diagonal of C does not come from tensor cores. They err towards zero, most of all in sums of
// squares, which would lift every pivot and let slightly indefinite matrices pass. So each finished
// tile takes its rows' squares off `pivots`.
#pragma once

#include "cuda/hopper/product.cuh"

namespace mlx_cholesky::cuda::hopper {

static_assert(Fp16::kDepth == chol::kTile && kSlabRows == chol::kTile, "a tile of L is one slab");

// The buffers, in the order of the record.
enum PanelBuffer { kPanelA, kPanelLastEntry, kPanelL, kPanelInfo, kPanelScratch };

// Two stages, which become the tiles of metal/tile.h afterwards.
union PanelMemory {
  Slab stages[2][2];
  float tiles[chol::kFullTileFloats + chol::kLowerTileFloats];
};

static_assert(sizeof(PanelMemory) == kPanelBytes);

struct PanelTask {
  int matrix, row, col;
};

// Column by column. In each, the diagonal tiles of the whole batch come first.
__device__ inline PanelTask panel_task(const PanelArguments& s, int ticket) {
  const int batch = static_cast<int>(s.batch.count);
  int col = s.first;
  for (; ticket >= batch * (s.tiles - col); ++col) ticket -= batch * (s.tiles - col);
  if (ticket < batch) return {ticket, col, col};
  const int beneath = s.tiles - col - 1;
  return {(ticket - batch) / beneath, col + 1 + (ticket - batch) % beneath, col};
}

__device__ inline Slab* slab_of(void* scratch, const PanelArguments& s, int matrix, int row,
                                int col) {
  return slab_at(scratch, s.slabs, matrix, row - s.first - 1, col - s.first);
}

__device__ inline void sum_terms(float (&sum)[32], void* scratch, const PanelArguments& s,
                                 const PanelTask& task, const int* progress, PanelMemory& memory,
                                 Barrier (&full)[2]) {
  const bool is_diagonal = task.row == task.col;
  int ready = 0;
  auto request = [&](int step) {
    const int k = s.first + step;
    if (threadIdx.x == 0 && k < task.col) {
      if (ready <= k) {
        ready = await(progress + task.col, k + 1);
        if (!is_diagonal) ready = min(ready, await(progress + task.row, k + 1));
        fence_bulk_copies();
      }
      Barrier& barrier = full[step % 2];
      Slab* stage = memory.stages[step % 2];
      barrier.arrive_expecting((is_diagonal ? 1 : 2) * sizeof(Slab));
      barrier.copy(stage, slab_of(scratch, s, task.matrix, task.row, k), sizeof(Slab));
      if (!is_diagonal)
        barrier.copy(stage + 1, slab_of(scratch, s, task.matrix, task.col, k), sizeof(Slab));
    }
    __syncwarp();
  };

  request(0);
  for (int step = 0; step < task.col - s.first; ++step) {
    request(step + 1);
    full[step % 2].wait(step / 2);
    const Slab& a = memory.stages[step % 2][0];
    const Slab& b = memory.stages[step % 2][is_diagonal ? 0 : 1];
    float product[32];
    multiply_slabs<Fp16>(product, {a.high, a.low}, {b.high, b.low});
#pragma unroll
    for (int i = 0; i < 32; ++i) sum[i] += product[i];
    __syncthreads();
  }
}

__device__ inline float inverse_power_of_two(float power) {
  return __int_as_float(2 * __float_as_int(1.0f) - __float_as_int(power));
}

// What later tiles need of a finished one: its slab, and its share of the pivots.
__device__ inline void hand_on(const float* tile, const float* units, Slab* slab, double* pivots) {
#pragma unroll
  for (int done = 0; done < kSlabRows * kChunksPerRow; done += chol::kTileThreads) {
    const int row = (done + threadIdx.x) / kChunksPerRow, chunk = threadIdx.x % kChunksPerRow;
    float values[8], squares = 0;
    chol::read_row<8>(values, tile + chol::full_tile_offset(row, 8 * chunk));
    Fp16::split(slab, chunk_index(row, chunk), values, inverse_power_of_two(units[row]));
#pragma unroll
    for (float value : values) squares = fmaf(value, value, squares);
#pragma unroll
    for (int distance = 1; distance < kChunksPerRow; distance *= 2) {
      squares += __shfl_xor_sync(~0u, squares, distance);
    }
    // A row's tiles finish in order, so these additions do too, and their bits never vary.
    if (chunk == 0) atomicAdd(pivots + row, -static_cast<double>(squares));
  }
}

inline constexpr int kPanelRun = chol::kTile / 4;

// Puts C, which is `runs` less the unscaled `sum`, in a full or a lower tile.
__device__ inline void stage_tile(float* tile, bool is_lower, const float (&runs)[2][kPanelRun],
                                  const float (&sum)[2 * kPanelRun], const float* units) {
  const int right =
      is_lower ? chol::lower_tile_offset(0, chol::kBlock) : chol::full_tile_offset(0, chol::kBlock);
  const bool has_right = !is_lower || run_row(0) >= chol::kBlock;
  const float row_units[2] = {units[run_row(0)], units[run_row(1)]};
  float2 col_units[kPanelRun / 2];
#pragma unroll
  for (int j = 0; j < kPanelRun; j += 2) {
    const float* at = units + chol::kTile + run_start() + chol::run_column<kRunGap>(j);
    col_units[j / 2] = *reinterpret_cast<const float2*>(at);
  }
#pragma unroll
  for (int k = 0; k < kPanelRun; ++k) {
    const int run = k % 2, j = k - run, i = product_index(run, j);
    const int col = chol::run_column<kRunGap>(j);
    const float2 pair = {fmaf(-sum[i] * row_units[run], col_units[j / 2].x, runs[run][j]),
                         fmaf(-sum[i + 1] * row_units[run], col_units[j / 2].y, runs[run][j + 1])};
    float* at = tile + run_row(run) * chol::kPitch + run_start() + col % chol::kBlock;
    if (col < chol::kBlock) *reinterpret_cast<float2*>(at) = pair;
    if (col >= chol::kBlock && has_right) *reinterpret_cast<float2*>(at + right) = pair;
  }
}

template <int Resident>  // thread blocks on a multiprocessor
__global__ void __launch_bounds__(chol::kTileThreads, Resident)
    panel(const __grid_constant__ Launch<PanelArguments> launch) {
  using chol::kTile;
  const PanelArguments& s = launch.arguments;
  void* scratch = launch.buffers[kPanelScratch];
  float* out = floats(launch, kPanelL);
  int* info = static_cast<int*>(launch.buffers[kPanelInfo]);
  int* counters = at_byte<int>(scratch, s.layout.counters);
  extern __shared__ unsigned char shared[];
  __shared__ Barrier full[2];
  __shared__ int ticket;
  __shared__ __align__(8) float units[2 * kTile];  // of the tile's rows, then of its columns
  PanelMemory& memory = *align_for_swizzle<PanelMemory>(shared);
  await_previous_launch();
  if (threadIdx.x == 0) ticket = atomicAdd(counters + s.batch.count * s.tiles + s.strip, 1);
  if (threadIdx.x < 2) full[threadIdx.x].init(1);
  __syncthreads();

  const PanelTask task = panel_task(s, ticket);
  if (chol::is_settled(s.factoring, info, task.matrix)) return;
  const int top = task.row * kTile, left = task.col * kTile;
  const int warp = warp_index(), lane = lane_index();
  const bool is_diagonal = task.row == task.col;
  int* progress = counters + static_cast<long>(task.matrix) * s.tiles;

  const long first_row = task.matrix * s.layout.padded_rows;
  const float unit = at_byte<float>(
      scratch,
      s.layout.units)[first_row + (threadIdx.x < kTile ? top : left) + threadIdx.x % kTile];
  double* pivots = at_byte<double>(scratch, s.layout.pivots) + first_row + top;
  const chol::Window src =
      chol::corner(chol::open_input(floats(launch, kPanelA), out, s.batch, s.a, task.matrix), top,
                   left + run_start());
  float runs[2][kPanelRun], sum[2 * kPanelRun] = {};
#pragma unroll
  for (int run = 0; run < 2; ++run) {
    chol::get_run<kPanelRun, kRunGap>(runs[run], chol::line_of(src, run_row(run)));
  }
  const chol::Window whole = chol::open_window(out, s.batch, s.l, task.matrix);
  const chol::Window dst = chol::corner(whole, top, left);

  sum_terms(sum, scratch, s, task, progress, memory, full);
  const double pivot = is_diagonal && threadIdx.x < kTile ? __ldcg(pivots + threadIdx.x) : 0;
  units[threadIdx.x] = unit;
  __syncthreads();
  float* tile = memory.tiles;
  stage_tile(tile, is_diagonal, runs, sum, units);
  if (is_diagonal) {
    __syncthreads();
    if (threadIdx.x < kTile) tile[chol::lower_tile_offset(threadIdx.x, threadIdx.x)] = pivot;
    chol::finish_diagonal(out, info, s.factoring,
                          chol::open_input(floats(launch, kPanelLastEntry), out, s.batch,
                                           s.factoring.last_entry, task.matrix),
                          task.matrix, dst, tile, warp, lane);
    publish(progress + task.row, task.col + 1);
    return;
  }
  if (threadIdx.x == 0) await(progress + task.col, task.col + 1);
  __syncthreads();
  float* l = tile + chol::kFullTileFloats;
  chol::load_lower_tile(l, chol::corner(whole, left, left), warp, lane);
  chol::store_reciprocals(l, /*unit_diagonal=*/false, warp, lane);
  chol::solve_tile(tile, l, kTile, ticket % 2, warp, lane);
  hand_on(tile, units, slab_of(scratch, s, task.matrix, task.row, task.col), pivots);
  publish(progress + task.row, task.col + 1);
  // No other thread block of this launch reads these.
  chol::store_block<chol::kBlock>(out, chol::block_of(dst, warp), tile + warp * chol::kBlockFloats,
                                  lane);
}

}  // namespace mlx_cholesky::cuda::hopper
