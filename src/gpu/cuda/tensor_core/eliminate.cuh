// Substitution and factoring inside a tile, a step of 8 columns at a time.
//
// A thread takes one row of the step, and the step's whole 8 x 8 triangle, which in a factorization
// it first factors for itself. So nothing passes between threads from one pivot to the next. Tensor
// cores then take the step off the later columns, from TF32 halves.
//
// The loops over steps are true loops, since straight-line code waits longer for its instructions
// than it takes to run.
#pragma once

#include "gpu/cuda/tensor_core/tf32.cuh"

namespace mlx_cholesky::cuda::tensor_core {

// A step's diagonal block. As a divisor, it has reciprocals on the diagonal.
struct StepBlock {
  float at[kStep][kStep];

  // The diagonal comes from elsewhere, in two halves that are `pitch` apart as well.
  __device__ StepBlock(const float* corner, const float* diagonal, int pitch) {
    float entries[kStep];
    chol::read_row<4>(entries, diagonal);
    chol::read_row<4>(entries + 4, diagonal + pitch);
#pragma unroll
    for (int i = 0; i < kStep; ++i) {
      if (i > 0) chol::read_row<4>(at[i], corner + i * pitch);
      if (i > 4) chol::read_row<4>(at[i] + 4, corner + i * pitch + 4);
      at[i][i] = entries[i];
    }
  }

  // Turns a block of A into the divisor. A pivot that is not positive and finite leaves NaN.
  __device__ void factor(float (&pivots)[kStep]) {
#pragma unroll
    for (int k = 0; k < kStep; ++k) {
      pivots[k] = at[k][k];
      at[k][k] = metal::precise::rsqrt(pivots[k]);
#pragma unroll
      for (int i = k + 1; i < kStep; ++i) {
        at[i][k] *= at[k][k];
#pragma unroll
        for (int j = k + 1; j <= i; ++j) at[i][j] = fmaf(-at[i][k], at[j][k], at[i][j]);
      }
    }
  }

  // x L^T = b for one row, in place. Returns the sum of x's squares.
  __device__ float substitute(float (&x)[kStep]) const {
    float squares = 0;
#pragma unroll
    for (int k = 0; k < kStep; ++k) {
      x[k] *= at[k][k];
      squares = fmaf(x[k], x[k], squares);
#pragma unroll
      for (int j = k + 1; j < kStep; ++j) x[j] = fmaf(-x[k], at[j][k], x[j]);
    }
    return squares;
  }
};

// Puts the first step of a held tile at a column in shared memory.
__device__ inline void put_step(Tile& tile, int left, const float (&held)[kHeld]) {
#pragma unroll
  for (int run = 0; run < 2; ++run) {
    *reinterpret_cast<float2*>(&tile.at[run_row(run)][left + run_start()]) =
        make_float2(held[2 * run], held[2 * run + 1]);
  }
}

// Takes X L^T over the step at `left` off the `Count` steps that follow. Those also move down a
// place, so that the next step is first among the registers.
template <int Count>
__device__ void take_off(float (&held)[kHeld], const Tile& x, const Tile& l, int left) {
  const unsigned lane = threadIdx.x % kLanes, warp = threadIdx.x / kLanes;
  const Tf32Halves a(&x.at[warp * kWarpRows + lane % kWarpRows][left + lane / kWarpRows * 4]);
  Tf32Halves b[(Count + 1) / 2];
#pragma unroll
  for (int i = 0; i < Count; i += 2) {
    const unsigned row = min(left + (i + 1 + lane / 16) * kStep + lane % kStep, kTile - 1u);
    b[i / 2] = Tf32Halves(&l.at[row][left + lane / kStep % 2 * 4]);
  }
  float products[Count][4];
  multiply_tf32(products, [&](int) { return a; }, [&](int i) { return b[i / 2]; });
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) held[i] = held[i + 4] - products[i / 4][i % 4];
}

// The same for at least the steps that end by column `right`.
__device__ inline void take_off(float (&held)[kHeld], const Tile& x, const Tile& l, int left,
                                int right) {
  if (right - left > 4 * kStep) {
    take_off<kTile / kStep - 1>(held, x, l, left);
  } else if (right - left > kStep) {
    take_off<3>(held, x, l, left);
  }
}

// X L^T = B for the columns [first, last), from registers into shared memory. Each warp writes only
// its own rows, and waits for no other. `l` is a divisor.
__device__ inline void substitute_tile(Tile& x, float (&b)[kHeld], const Tile& l, int first,
                                       int last) {
  float* mine = x.at[threadIdx.x / kLanes * kWarpRows + threadIdx.x % kWarpRows];
#pragma unroll 1
  for (int left = first; left < last; left += kStep) {
    put_step(x, left, b);
    __syncwarp();
    float row[kStep];
    if (lane_index() < kWarpRows) {
      chol::read_row<kStep>(row, mine + left);
      StepBlock(&l.at[left][left], &l.beside(left), Tile::kPitch).substitute(row);
      chol::write_row<kStep>(mine + left, row);
    }
    __syncwarp();
    take_off(b, x, l, left, kTile);
  }
}

// L L^T = A, from registers into shared memory, for a tile with `rows` rows from its top to the end
// of the matrix. A's diagonal starts beside `work` and never meets a tensor core. The pivots end
// beside `l`, with rubbish on and above its diagonal.
//
// Unless `divisor` is null, each step also goes there, in global memory, as soon as it is done.
template <typename Callback>
__device__ void factor_tile(Tile& l, float (&a)[kHeld], Tile& work, int rows, Tile* divisor,
                            Callback at_half) {
  const int row = threadIdx.x, bottom = (warp_index() + 1) * kWarpRows;
#pragma unroll 1
  for (int left = 0; left < min(rows, kTile); left += kStep) {
    put_step(work, 0, a);
    sync_consumers();
    float x[kStep], pivots[kStep], reciprocals[kStep];
    if (row < kTile) {
      StepBlock triangle(work.at[left], &work.beside(left), Tile::kPitch);
      chol::read_row<kStep>(x, work.at[row]);
      const float pivot = work.beside(row);
      triangle.factor(pivots);
      const float squares = triangle.substitute(x);
      chol::write_row<kStep>(&l.at[row][left], x);
      if (row >= left + kStep) work.beside(row) = pivot - squares;
#pragma unroll
      for (int k = 0; k < kStep; ++k) reciprocals[k] = triangle.at[k][k];
    }
    sync_consumers();
    if (row < kTile && row >= left && divisor) chol::write_row<kStep>(&divisor->at[row][left], x);
    if (row == 0) {
      l.put_beside(left, pivots);
#pragma unroll
      for (int k = 0; k < kStep; ++k) {
        if (!(pivots[k] >= chol::kLeastPivot)) reciprocals[k] = NAN;
      }
      if (divisor) divisor->put_beside(left, reciprocals);
    }
    if (left + kStep == kBlock) at_half();
    take_off(a, l, l, left, bottom);
  }
}

// The verdict on the diagonal entries of the rows [top, bottom), which each warp finds for itself.
template <typename Entry>
__device__ int judge(int top, int bottom, Entry entry) {
  int verdict = chol::kAllPositive;
#pragma unroll 1
  for (int i = top + lane_index(); i < bottom; i += kLanes) {
    verdict = min(verdict, chol::verdict_on(entry(i), i));
  }
  return __reduce_min_sync(kAllLanes, verdict);
}

}  // namespace mlx_cholesky::cuda::tensor_core
