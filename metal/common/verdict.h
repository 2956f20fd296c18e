// Which pivots and divisors are accepted, and how a failure becomes LAPACK's info.
#pragma once

#include "common/rules.h"
#include "common/window.h"

namespace chol {

// GPUs flush denormals, which changes a sum by up to 2^-126 for each term. Beside a pivot or a
// divisor of this size, that is still under a rounding error. Smaller ones fail.
constant constexpr float kLeastPivot = 7.88860905e-31f;  // 2^-100
// The reciprocal of anything larger is denormal.
constant constexpr float kGreatestDivisor = 8.50705917e37f;  // 2^126
constant constexpr float kEpsilon = 1.1920929e-7f;
constant constexpr float kNoSlack = -1.0f;

// The square root of x, from `reciprocal`, its rsqrt, by one Newton step. That costs Apple's GPUs
// less than sqrt does. It is NaN for an infinite x.
METAL_FUNC float newton_root(float x, float reciprocal) {
  const float guess = x * reciprocal;
  return fma(fma(-guess, guess, x), 0.5f * reciprocal, guess);
}

// A pivot out of range leaves NaN on the diagonal, or zero if it is within `slack` of zero.
METAL_FUNC float root_of_pivot(float pivot, float slack) {
  const float root = newton_root(pivot, precise::rsqrt(pivot));
  return pivot >= kLeastPivot ? root : precise::abs(pivot) <= slack ? 0.0f : NAN;
}

// How far from zero rounding may take the last pivot of a semi-definite matrix.
METAL_FUNC float last_pivot_slack(const constant Slack& slack, Window last_entry) {
  if (last_entry.rows == 0) return kNoSlack;
  const float entry = last_entry.base[last_entry.offset];
  const bool in_range = entry == 0.0f || (entry >= kLeastPivot && entry < INFINITY);
  return in_range ? slack.fraction * entry : kNoSlack;
}

// Whether a retry has nothing to do for this matrix. Only the threadgroup with the last diagonal
// tile writes info, after a barrier, and in a dispatch where no other works on that matrix.
METAL_FUNC bool is_settled(const constant Factoring& factoring, const device int* info,
                           long matrix) {
  return factoring.retry && info[matrix] == 0;
}

// What a solve multiplies by in place of dividing. NaN if that would silently lose accuracy.
METAL_FUNC float reciprocal_of(float entry, bool unit_diagonal) {
  const float size = precise::abs(entry);
  const bool in_range = size >= kLeastPivot && (size <= kGreatestDivisor || size == INFINITY);
  return unit_diagonal ? 1.0f : in_range ? 1.0f / entry : NAN;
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

// Over each N lanes.
template <int N>
METAL_FUNC int least_across(int value) {
  UNROLL
  for (int distance = 1; distance < N; distance *= 2) {
    value = min(value, simd_shuffle_xor(value, ushort(distance)));
  }
  return value;
}

}  // namespace chol
