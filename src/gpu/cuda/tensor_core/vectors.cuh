// L X = B for a few columns, in float32 and in one pass over L.
//
// A thread block owns a group of 128 rows and up to 8 columns. It streams the part of L to the left
// of its diagonal block, and then a warp for each column substitutes. Tickets order the groups as
// they do the tiles in factor_panel.cuh.
//
// X passes between groups through a mailbox in the scratch, after the word that counts tickets. An
// entry's bits are inverted there, so that zero can stand for one that has not come. It is then its
// own flag, and takes neither a fence nor a second trip to memory.
#pragma once

#include "gpu/cuda/tensor_core/tile.cuh"

namespace mlx_cholesky::cuda::tensor_core {

class VectorsTask {
 public:
  static constexpr int kBlocks = kVectorRows / kBlock;  // on a side of a group
  static constexpr int kWarps = kVectorColumns, kPitch = kBlock + 4;
  static_assert(kWarps == 2 * kBlocks, "a warp streams half the columns of a row of blocks");

  struct alignas(16) Block {
    float at[kBlock][kPitch];
  };

  struct Memory {
    Block diagonal[kBlocks * (kBlocks + 1) / 2];  // row by row, with reciprocals on the diagonal
    Block staged[kWarps];
    float known[kWarps][kVectorColumns][2 * kBlock];  // entries of X, and at the end a warp's sums
    int ticket;
  };
  static_assert(sizeof(Memory) <= kMostSharedBytes);

  __device__ VectorsTask(const Launch<VectorsArguments>& launch, Memory& memory, int ticket)
      : p_(launch.arguments), buffers_(launch.buffers), memory_(memory), warp_(warp_index()) {
    const int systems = static_cast<int>(p_.batch.count) * p_.passes;
    group_ = ticket / systems;
    matrix_ = ticket % systems / p_.passes;
    left_ = ticket % p_.passes * kVectorColumns;
    cols_ = min(p_.x.cols - left_, kVectorColumns);
  }

  __device__ void run() {
    const int top = group_ * kVectorRows;
    const Window l = chol::corner(open(0, p_.l), top, 0);
    const chol::Line b = chol::line_of(chol::flipped(open(1, p_.b)), left_ + warp_);
    float values[kBlocks];
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) values[i] = chol::get(b, top + i * kBlock + lane_index());
    load_diagonal(chol::corner(l, 0, top));
    sum_known(chol::corner(l, warp_ % kBlocks * kBlock, warp_ / kBlocks * 2 * kBlock));
    __syncthreads();
    if (warp_ >= cols_) return;
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) {
      values[i] -=
          memory_.known[i][warp_][lane_index()] + memory_.known[i + kBlocks][warp_][lane_index()];
    }
    substitute(values, min(kBlocks, chol::ceil_div(l.rows, kBlock)));
  }

 private:
  __device__ float* out() const { return static_cast<float*>(buffers_[2]); }

  __device__ Window open(int index, const View& view) const {
    return chol::open_input(static_cast<float*>(buffers_[index]), out(), p_.batch, view, matrix_);
  }

  // This lane's word for a column, among the first 32 rows of a group.
  __device__ uint32_t* mailbox(int col, int group) const {
    const long column = static_cast<long>(matrix_) * p_.x.cols + left_ + col;
    return static_cast<uint32_t*>(buffers_[3]) + kLanes +
           (column * (p_.groups - 1) + group) * kVectorRows + lane_index();
  }

  __device__ Block& diagonal(int row, int col) const {
    return memory_.diagonal[row * (row + 1) / 2 + col];
  }

  __device__ void load_diagonal(Window l) {
#pragma unroll 1
    for (int index = warp_; index < kBlocks * (kBlocks + 1) / 2; index += kWarps) {
      const int row = chol::triangle_row(index), col = index - chol::triangle_number(row);
      float values[kBlock];
      load_global(values, chol::corner(l, row * kBlock, col * kBlock));
      Block& block = memory_.diagonal[index];
      store_shared<kPitch>(block.at[0], values, chol::column_major(l));
      float& entry = block.at[lane_index()][lane_index()];
      if (row == col) entry = chol::reciprocal_of(entry, p_.unit_diagonal);
    }
  }

  // Whether all that this lane needs of a group has come.
  __device__ bool poll(uint32_t (&words)[kVectorColumns][2], int group) const {
    bool complete = true;
#pragma unroll
    for (int col = 0; col < kVectorColumns; ++col) {
      const uint32_t* first = mailbox(col, group) + warp_ / kBlocks * 2 * kBlock;
      for (int half = 0; half < 2; ++half) {
        words[col][half] =
            col < cols_ ? atomic(first + half * kBlock).load(::cuda::memory_order_relaxed) : 1;
        complete &= words[col][half] != 0;
      }
    }
    return complete;
  }

  // L10 X0 for this warp's two blocks in each earlier group. The next two are on their way while it
  // waits for X.
  __device__ void sum_known(Window l) {
    auto& known = memory_.known[warp_];
    Block& staged = memory_.staged[warp_];
    float sums[kVectorColumns] = {}, ahead[2][kBlock], row[2 * kBlock];
#pragma unroll 1
    for (int group = -1; group < group_; ++group) {
      uint32_t words[kVectorColumns][2];
      bool complete = false;
      if (group >= 0) {
        complete = poll(words, group);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          __syncwarp();
          store_shared<kPitch>(staged.at[0], ahead[half], chol::column_major(l));
          __syncwarp();
          chol::read_row<kBlock>(row + half * kBlock, staged.at[lane_index()]);
        }
      }
      if (group + 1 < group_) {
        load_global(ahead[0], chol::corner(l, 0, (group + 1) * kVectorRows));
        load_global(ahead[1], chol::corner(l, 0, (group + 1) * kVectorRows + kBlock));
      }
      if (group < 0) continue;
      while (!__all_sync(kAllLanes, complete)) complete = poll(words, group);
#pragma unroll
      for (int i = 0; i < 2 * kVectorColumns; ++i) {
        known[i / 2][i % 2 * kBlock + lane_index()] = __uint_as_float(~words[i / 2][i % 2]);
      }
      __syncwarp();
#pragma unroll
      for (int col = 0; col < kVectorColumns; ++col) {
        if (col >= cols_) break;
        // Neighbouring terms share a part, since under a smooth covariance they nearly cancel.
        float x[2 * kBlock], parts[8] = {};
        chol::read_row<2 * kBlock>(x, known[col]);
#pragma unroll
        for (int k = 2 * kBlock - 1; k >= 0; --k) parts[k / 8] = fmaf(row[k], x[k], parts[k / 8]);
        sums[col] += ((parts[0] + parts[1]) + (parts[2] + parts[3])) +
                     ((parts[4] + parts[5]) + (parts[6] + parts[7]));
      }
    }
    __syncwarp();
#pragma unroll
    for (int col = 0; col < kVectorColumns; ++col) known[col][lane_index()] = sums[col];
  }

  // A lane has one entry of B for each block. Every lane solves the next four rows for itself, so
  // that one shuffle's wait serves four.
  __device__ void substitute(float (&values)[kBlocks], int blocks) {
    const int lane = lane_index();
    const Window x = chol::open_window(out(), p_.batch, p_.x, matrix_);
    const chol::Line column = chol::line_of(chol::flipped(x), left_ + warp_);
#pragma unroll 1
    for (int block = 0; block < blocks; ++block) {
      float result = 0, sums[kBlocks] = {};
#pragma unroll
      for (int first = 0; first < kBlock; first += 4) {
        float solved[4], row[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          chol::read_row<4>(row, &diagonal(block, block).at[first + i][first]);
          solved[i] = __shfl_sync(kAllLanes, values[0] + sums[0], first + i);
#pragma unroll
          for (int k = 0; k < i; ++k) solved[i] = fmaf(-row[k], solved[k], solved[i]);
          solved[i] *= row[i];
          if (lane == first + i) result = solved[i];
        }
#pragma unroll
        for (int ahead = 0; ahead < kBlocks; ++ahead) {
          chol::read_row<4>(row, &diagonal(min(block + ahead, kBlocks - 1), block).at[lane][first]);
#pragma unroll
          for (int k = 0; k < 4; ++k) sums[ahead] = fmaf(-row[k], solved[k], sums[ahead]);
        }
      }
      if (group_ + 1 < p_.groups) {
        atomic(mailbox(warp_, group_) + block * kBlock)
            .store(max(~__float_as_uint(result), 1u), ::cuda::memory_order_relaxed);
      }
      chol::put(out(), column, group_ * kVectorRows + block * kBlock + lane, result);
#pragma unroll
      for (int ahead = 1; ahead < kBlocks; ++ahead) values[ahead - 1] = values[ahead] + sums[ahead];
    }
  }

  const VectorsArguments& p_;
  void* const* buffers_;
  Memory& memory_;
  int warp_, group_, matrix_, left_, cols_;
};

__global__ void __launch_bounds__(VectorsTask::kWarps* kLanes, 1)
    solve_vectors(const __grid_constant__ Launch<VectorsArguments> launch) {
  auto& memory = shared_memory<VectorsTask::Memory>();
  await_previous_launch();
  if (threadIdx.x == 0) memory.ticket = atomicAdd(static_cast<int*>(launch.buffers[3]), 1);
  __syncthreads();
  VectorsTask(launch, memory, __shfl_sync(kAllLanes, memory.ticket, 0)).run();
}

}  // namespace mlx_cholesky::cuda::tensor_core
