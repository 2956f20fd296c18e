// Householder reflections that take K columns V into a factor L, with one row of [L V] to a thread.
//
// Column j's reflection turns (L(j, j), V(j, :)) into (root, 0), where
//   root^2 = L(j, j)^2 + sign |V(j, :)|^2,   c = L(j, j) / root,   s = V(j, :) / root,
// and each row (l, v) below it into
//   l' = c l + sign s . v,   v' = v - (l' + turn l) s / (1 + |c|),   turn = the sign of c.
// With a sign of -1 it is hyperbolic. Taking v' from l', and not from v alone, keeps that stable.
// A downdate that is not positive definite, an overflow or a non-finite entry gives NaN, which
// spreads to every later reflector.
#pragma once

#include "common/block.h"
#include "common/verdict.h"

namespace chol {

// A reflector is s, padded to whole fours, and then these.
enum ReflectorScalar : int { kCosine, kTurn, kWeight, kRoot };
static_assert(kRoot + 1 == kReflectorScalars, "a reflector moves as float4");

METAL_FUNC constexpr int padded(int chunk) {
  return (chunk + 3) / 4 * 4;
}

METAL_FUNC constexpr int reflector_floats(int chunk) {
  return padded(chunk) + kReflectorScalars;
}

// Four sums make a shorter chain.
template <int K>
METAL_FUNC float dot_rows(const thread float* a, const thread float* b) {
  float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
  UNROLL
  for (int j = 0; j < K; ++j) sums[j % 4] = fma(a[j], b[j], sums[j % 4]);
  return K == 1 ? sums[0] : (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// Between these, a sum of squares and its rounding error are both normal numbers. A row outside
// them is multiplied by a power of two that brings any float32's square back into range.
constant constexpr float kLeastSquares = 8.67361738e-19f;  // 2^-60
constant constexpr float kMostSquares = 1.26765060e30f;    // 2^100
constant constexpr float kMagnify = 1.23794004e27f;        // 2^90
constant constexpr float kShrink = 8.47032947e-22f;        // 2^-70

// Overwrites `v`, the row of V beside the diagonal entry, with the reflector.
//
// Every later column waits for this, so its roots and quotients are rsqrt and one Newton step. That
// step also makes the reflection of a zero row the identity.
template <int K>
METAL_FUNC void make_reflector(thread float* v, float entry, float sign) {
  float squares = dot_rows<K>(v, v);
  float unit = 1.0f;
  // The usual case goes ahead while its range is checked.
  float pivot = fma(sign, squares, entry * entry);
  float inverse_root = precise::rsqrt(pivot);
  const float size = fma(entry, entry, squares);
  if (size < kLeastSquares || size > kMostSquares) {
    const float scale = size < kLeastSquares ? kMagnify : kShrink;
    unit = size < kLeastSquares ? 1.0f / kMagnify : 1.0f / kShrink;
    entry *= scale;
    squares = 0.0f;
    UNROLL
    for (int j = 0; j < K; ++j) {
      v[j] *= scale;
      squares += v[j] * v[j];
    }
    if (entry == 0.0f && squares == 0.0f && sign > 0.0f) {
      entry = 1.0f;
      unit = 0.0f;
    }
    pivot = sign * squares + entry * entry;
    inverse_root = precise::rsqrt(pivot);
  }
  const float root = newton_root(pivot, inverse_root);
  const float rough_cosine = entry * inverse_root;
  const float cosine = fma(inverse_root, fma(-rough_cosine, root, entry), rough_cosine);
  const float sum = fma(precise::abs(entry), inverse_root, 1.0f);
  const float half_power = precise::rsqrt(sum);
  const float rough_weight = half_power * half_power;
  UNROLL
  for (int j = 0; j < K; ++j) v[j] *= inverse_root;
  v[padded(K) + kCosine] = root * unit < INFINITY ? cosine : NAN;
  v[padded(K) + kTurn] = entry < 0.0f ? -1.0f : 1.0f;
  v[padded(K) + kWeight] = fma(rough_weight, fma(-sum, rough_weight, 1.0f), rough_weight);
  v[padded(K) + kRoot] = root * unit;
}

// Reflects the row (entry, v) by the reflector `s`, and returns its new entry.
template <int K>
METAL_FUNC float reflect_row(thread float* v, float entry, const thread float* s, float sign) {
  const float result = fma(s[padded(K) + kCosine], entry, sign * dot_rows<K>(s, v));
  const float step = fma(s[padded(K) + kTurn], entry, result) * s[padded(K) + kWeight];
  UNROLL
  for (int j = 0; j < K; ++j) v[j] = fma(-step, s[j], v[j]);
  return result;
}

template <int K>
METAL_FUNC float reflect_row_by_shared(thread float* v, float entry,
                                       const threadgroup float* reflector, float sign) {
  float s[reflector_floats(K)];
  read_row<reflector_floats(K)>(s, reflector);
  return reflect_row<K>(v, entry, s, sign);
}

}  // namespace chol
