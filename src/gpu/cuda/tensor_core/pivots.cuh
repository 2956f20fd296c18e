// A factorization's pivots, which are summed apart from the other entries.
//
// Tensor cores truncate as they add, most of all in sums of squares. That would lift every pivot,
// and let slightly indefinite matrices pass. So each finished tile takes its rows' squares off a
// float64 copy of A's diagonal.
//
// But the other entries still lose about a rounding error, all to the same side. Beside exact
// pivots that acts like a negative jitter, which biases the log-determinant of a nearly singular
// matrix. The loss depends on the data, so it is measured: the entry between each quad's two rows,
// a probe, is summed both ways too. A pivot's sum is then made to lose the same fraction as its
// warp's probes.
#pragma once

#include "gpu/cuda/tensor_core/split_tile.cuh"

namespace mlx_cholesky::cuda::tensor_core {

// In each quad, two lanes keep the pivots of its rows, and the third the probe.
inline constexpr int kProbe = 2;

struct alignas(16) Remainder {
  double left;
  float given;  // A's entry
  float scale;  // what makes a correlation of it
};
static_assert(sizeof(Remainder) * chol::kTileThreads == kRemainderBytes);

// This thread's, in a row of tiles that is counted over the whole batch.
__device__ inline Remainder* remainder_at(char* start, long tile_row) {
  return reinterpret_cast<Remainder*>(start) + tile_row * chol::kTileThreads + threadIdx.x;
}

// What tensor cores have left of this lane's entry. One lane of the quad holds all three.
__device__ inline float held_remainder(const float (&diagonal)[kHeld]) {
  const int quad = lane_index() / kQuad;
  float held = 0;
#pragma unroll
  for (int which = 0; which <= kProbe; ++which) {
    float entry = 0;
#pragma unroll
    for (int warp = 0; warp < kConsumerWarps; ++warp) {
      const int at = held_index(which > 0, (warp * kWarpRows + (which == 1) * kStep) / kQuad);
      const float even = diagonal[at], odd = diagonal[at + 1];
      entry = warp != threadIdx.x / kLanes ? entry : quad % 2 ? odd : even;
    }
    entry = __shfl_sync(kAllLanes, entry, quad / 2, kQuad);
    held = threadIdx.x % kQuad == which ? entry : held;
  }
  return held;
}

// The sum of the warp's probes' values, in fixed point, which takes one instruction.
__device__ inline float sum_of_probes(float value) {
  const int fixed = threadIdx.x % kQuad == kProbe ? __float2int_rn(value * 0x1p16f) : 0;
  return static_cast<float>(__reduce_add_sync(kAllLanes, fixed)) * 0x1p-16f;
}

// This lane's pivot. Where tensor cores have lost nothing, it is exact.
class Pivot {
 public:
  // All that does not need the diagonal tile, which is the last thing to be ready.
  __device__ void prepare(const Remainder& r) {
    high_ = static_cast<float>(r.left);
    low_ = static_cast<float>(r.left - high_);
    scale_ = r.scale;
    const float taken = r.given - high_;
    share_ = taken * r.scale;
    const float evidence = sum_of_probes(share_ * share_);
    of_probes_ = __fdividef(1, evidence + kGuessWeight);
    const bool has_mixed_signs =
        __any_sync(kAllLanes, threadIdx.x % kQuad == kProbe && share_ < -0.01f);
    const float guess = has_mixed_signs ? 0 : kGuessWeight * kLossBesideSquares;
    of_guess_ = __fdividef(guess * of_probes_, fmaxf(share_, 0.5f));
    // Only rows that are strongly correlated, or almost used up, have a bias to speak of. Lifting
    // the others would let singular matrices pass.
    float weight = __saturatef(share_);
    for (int i = 0; i < 5; ++i) weight *= weight;
    lift_ = fmaxf(weight, __saturatef(evidence - kGuessWeight)) * chol::kEpsilon * taken;
  }

  __device__ float value(const float (&diagonal)[kHeld]) const {
    const float lost = (held_remainder(diagonal) - high_ - low_) * scale_ * (1 / chol::kEpsilon);
    const float loss = of_probes_ * sum_of_probes(lost * share_) + of_guess_ * lost;
    return high_ + fmaf(fminf(fmaxf(loss, -kMostLoss), kMostLoss), lift_, low_);
  }

 private:
  // Uncorrelated rows make poor probes. In a covariance without negative entries, their true
  // neighbours, which may be any rows, lose about this fraction of what a sum of squares does. That
  // guess counts as half a perfect probe.
  static constexpr float kLossBesideSquares = 0.65f, kGuessWeight = 0.5f;
  static constexpr float kMostLoss = 4;  // in rounding errors, as are `lost` and `loss`

  float high_, low_;  // the exact remainder
  float scale_;
  float share_;  // of A's entry, that has been taken off
  float of_probes_, of_guess_;
  float lift_;  // for a loss of one rounding error
};

}  // namespace mlx_cholesky::cuda::tensor_core
