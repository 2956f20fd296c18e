// Factoring and solving with one matrix row in each lane's registers. A simdgroup holds
// kLanes / N matrices side by side, and all its lanes must make these calls together.
//
// Rows past the end of a matrix are zero and turn to NaN. They come last, so they reach no real
// row.
#pragma once

#include "block.h"

namespace chol {

// A lane's place in a dispatch that gives each matrix N lanes.
struct Seat {
  long matrix;
  int row;
  int block;  // where the matrix is staged in threadgroup memory
};

template <int N>
METAL_FUNC Seat take_seat(long group, int simdgroup, int lane) {
  // N floats between two matrices keep their columns in different banks.
  return Seat{(group * kTileSimdgroups + simdgroup) * (kLanes / N) + lane / N, lane % N,
              simdgroup * kBlockFloats + lane / N * (N * (N + kPadding) + N)};
}

// GPUs flush denormals, which changes a sum by up to 2^-126 for each term. Beside a pivot or a
// divisor of this size, that is still under a rounding error. Smaller ones fail.
constant constexpr float kLeastPivot = 7.88860905e-31f;  // 2^-100
// The reciprocal of anything larger is denormal.
constant constexpr float kGreatestDivisor = 8.50705917e37f;  // 2^126
constant constexpr float kEpsilon = 1.1920929e-7f;
constant constexpr float kNoSlack = -1.0f;

// A pivot out of range leaves NaN on the diagonal, or zero if it is within `slack` of zero.
METAL_FUNC float root_of_pivot(float pivot, float slack) {
  if (pivot >= kLeastPivot) return pivot < INFINITY ? precise::sqrt(pivot) : NAN;
  return abs(pivot) <= slack ? 0.0f : NAN;
}

// How far from zero rounding may take the last pivot of a semi-definite matrix.
METAL_FUNC float last_pivot_slack(const constant Factoring& factoring, Window last_entry) {
  const float entry = get(line_of(last_entry, 0), 0);
  const bool in_range = entry == 0.0f || (entry >= kLeastPivot && entry < INFINITY);
  if (factoring.strict || !in_range) return kNoSlack;
  return float(max(factoring.order, 32)) * kEpsilon * entry;
}

// Whether a retry has nothing to do for this matrix. Only the threadgroup with the last diagonal
// tile writes info, after a barrier, and in a dispatch where no other works on that matrix.
METAL_FUNC bool is_settled(const constant Factoring& factoring, const device int* info,
                           long matrix) {
  return factoring.retry && info[matrix] == 0;
}

// What a solve multiplies by in place of dividing. NaN if that would silently lose accuracy.
METAL_FUNC float reciprocal_of(float entry, bool unit_diagonal) {
  const float size = abs(entry);
  const bool in_range = size >= kLeastPivot && (size <= kGreatestDivisor || size == INFINITY);
  return unit_diagonal ? 1.0f : in_range ? 1.0f / entry : NAN;
}

// L L^T = A in place, right-looking, for a block's first `rows` rows. Returns this lane's diagonal
// entry, and leaves rubbish above the diagonal.
//
// Four columns at a time are factored with shuffles. Each lane keeps its own pivot apart from its
// row, so that only one shuffle lies between one pivot and the next. The four then go back to the
// block, from where one float4 read does the work of four shuffles.
template <int N>
METAL_FUNC float factor_block(threadgroup float* block, int rows, float slack, int lane) {
  const int i = lane % N;
  threadgroup float* mine = block + i * (N + kPadding);
  float row[N];
  read_row<N>(row, mine);
  float pivot = mine[i];
  UNROLL
  for (int first = 0; first < N; first += 4) {
    if (first >= rows) break;
    UNROLL
    for (int j = first; j < first + 4; ++j) {
      if (j == N - 1) continue;
      row[j] *= precise::rsqrt(simd_shuffle(pivot, ushort(lane - i + j)));
      if (i > j) pivot = fma(-row[j], row[j], pivot);
      UNROLL
      for (int k = j + 1; k < first + 4; ++k) {
        row[k] = fma(-row[j], simd_shuffle(row[j], ushort(lane - i + k)), row[k]);
      }
    }
    write_row<4>(mine + first, row + first);
    simdgroup_barrier(mem_flags::mem_threadgroup);
    UNROLL
    for (int k = first + 4; k < N - 1; ++k) {
      float four[4];
      read_row<4>(four, block + k * (N + kPadding) + first);
      UNROLL
      for (int j = 0; j < 4; ++j) row[k] = fma(-row[first + j], four[j], row[k]);
    }
  }
  const float root = root_of_pivot(pivot, slack);
  mine[i] = root;
  return root;
}

// L x = b by forward substitution. Lane i gives row i of L, 1 / L(i, i) and b(i), and gets x(i).
template <int N>
METAL_FUNC float solve_vector(const thread float* row, float reciprocal, float value, int lane) {
  const int i = lane % N;
  UNROLL
  for (int j = 0; j < N - 1; ++j) {
    const float known = simd_shuffle(value * reciprocal, ushort(lane - i + j));
    if (i > j) value = fma(-row[j], known, value);
  }
  return value * reciprocal;
}

// A verdict on a factor's diagonal: twice LAPACK's info, plus one if the factor is still valid.
// The least verdict over the entries is the verdict on them all.
constant constexpr int kAllPositive = 0x7fffffff;

METAL_FUNC int verdict_on(float entry, int row) {
  return entry > 0.0f ? kAllPositive : 2 * (row + 1) + int(entry == 0.0f);
}

METAL_FUNC bool has_failed(int verdict) {
  return verdict % 2 == 0;
}

METAL_FUNC int info_of(int verdict) {
  return verdict == kAllPositive ? 0 : verdict / 2;
}

template <int N>
METAL_FUNC int least_across(int value, int lane) {
  UNROLL
  for (int distance = 1; distance < N; distance *= 2) {
    value = min(value, simd_shuffle(value, ushort(lane ^ distance)));
  }
  return value;
}

}  // namespace chol
