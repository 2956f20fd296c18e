// Choosing the pivots of a pivoted factor F of A, and a row's part in each new column.
//
// What remains of diagonal entry i is A(i, i) - |F(i, :)|^2. The two terms are kept apart, as in
// LAPACK, so that the large one is rounded once.
#pragma once

#include "common/lanes.h"

namespace chol {

struct Diagonal {
  float entry;
  float squares;  // kTaken, once the row has been a pivot or if it is past the matrix's end
};

constant constexpr float kTaken = -1.0f;

METAL_FUNC bool is_taken(Diagonal diagonal) {
  return diagonal.squares == kTaken;
}

METAL_FUNC Diagonal diagonal_of(Window a, int row) {
  return Diagonal{get(line_of(a, row), row), row < a.rows ? 0.0f : kTaken};
}

// From the lower triangle.
METAL_FUNC float symmetric_entry(Window a, int row, int col) {
  return get(line_of(a, max(row, col)), min(row, col));
}

// What the remaining diagonal offers over some rows. A non-finite entry of A reaches that diagonal,
// and there counts as the largest, +infinity. So does a remainder that shows A to be indefinite.
struct Candidate {
  float largest;  // of the remainders that exceed their tolerance, or zero
  int row;        // the first that has it
  float noise;    // the size of the most negative remainder that its row's slack does not excuse
};

constant constexpr int kNoRow = 0x7fffffff;

METAL_FUNC Candidate no_candidate() {
  return Candidate{0.0f, kNoRow, 0.0f};
}

// A negative `tolerance` stands for each row's own slack.
METAL_FUNC Candidate candidate_of(Diagonal diagonal, int row, float tolerance, float limit,
                                  int order) {
  if (is_taken(diagonal)) return Candidate{0.0f, row, 0.0f};
  const float remainder = diagonal.entry - diagonal.squares;
  if (!isfinite(remainder) || is_indefinite(remainder, diagonal.entry, limit)) {
    return Candidate{INFINITY, row, 0.0f};
  }
  const float slack = pivot_slack(order, kEpsilon) * precise::max(diagonal.entry, 0.0f);
  return Candidate{remainder > (tolerance < 0.0f ? slack : tolerance) ? remainder : 0.0f, row,
                   -remainder > slack ? -remainder : 0.0f};
}

METAL_FUNC Candidate better(Candidate a, Candidate b) {
  const bool first = a.largest > b.largest || (a.largest == b.largest && a.row < b.row);
  return Candidate{first ? a.largest : b.largest, first ? a.row : b.row,
                   precise::max(a.noise, b.noise)};
}

// The best among N neighbouring lanes, for each of them.
template <int N>
METAL_FUNC Candidate best_across(Candidate mine) {
  UNROLL
  for (int distance = 1; distance < N; distance *= 2) {
    mine = better(mine, Candidate{simd_shuffle_xor(mine.largest, ushort(distance)),
                                  simd_shuffle_xor(mine.row, ushort(distance)),
                                  simd_shuffle_xor(mine.noise, ushort(distance))});
  }
  return mine;
}

template <>
METAL_FUNC Candidate best_across<kLanes>(Candidate mine) {
  const float largest = simd_max(mine.largest);
  return Candidate{largest, simd_min(mine.largest == largest ? mine.row : kNoRow),
                   simd_max(mine.noise)};
}

// In memory a candidate is four floats, which hold a row's number exactly up to 2^24. The fourth
// is free.
METAL_FUNC float4 pack_candidate(Candidate c, float fourth) {
  return float4(c.largest, float(min(c.row, 1 << 24)), c.noise, fourth);
}

METAL_FUNC Candidate unpack_candidate(float4 four) {
  return Candidate{four.x, int(four.y), four.z};
}

// The best in a threadgroup, for each of its threads. `stage` has four floats for each simdgroup.
template <int Simdgroups>
METAL_FUNC Candidate best_in_threadgroup(Candidate mine, threadgroup float* stage, int simdgroup,
                                         int lane) {
  threadgroup float4* bests = reinterpret_cast<threadgroup float4*>(stage);
  mine = best_across<kLanes>(mine);
  if (lane == 0) bests[simdgroup] = pack_candidate(mine, 0.0f);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  Candidate best = unpack_candidate(bests[0]);
  UNROLL
  for (int i = 1; i < Simdgroups; ++i) best = better(best, unpack_candidate(bests[i]));
  return best;
}

constant constexpr float kSmallestNormal = 1.17549435e-38f;

// By default, a pivot must also stand out from the noise that has made other remainders negative.
METAL_FUNC bool is_pivot(Candidate best, float tolerance) {
  return best.largest >= kSmallestNormal && best.largest < INFINITY &&
         (tolerance >= 0.0f || best.largest > best.noise);
}

// indefinite_limit, from the first candidate, which is found without it. It is NaN if A's own
// diagonal is already beyond it, or so small that flushed denormals would outweigh rounding errors.
METAL_FUNC float noise_limit(Candidate first, float tolerance) {
  const bool is_tiny = is_pivot(first, tolerance) && first.largest < kLeastPivot;
  const float limit = indefinite_limit(first.largest, tolerance);
  return is_tiny || first.noise > limit ? NAN : limit;
}

METAL_FUNC bool is_spoiled(Candidate last, float limit) {
  return last.largest == INFINITY || isnan(limit);
}

// A free row's entry in the new column, from its entry in the pivot's column of A - F F^T.
METAL_FUNC float column_entry(thread Diagonal& diagonal, int row, Candidate pivot, float rest) {
  const float inverse_root = precise::rsqrt(pivot.largest);
  const float root = newton_root(pivot.largest, inverse_root);
  const float entry = rest * inverse_root;
  const float squares = fma(entry, entry, diagonal.squares);
  diagonal.squares = row == pivot.row ? kTaken : squares;
  return row == pivot.row ? root : entry;
}

}  // namespace chol
