// Part of metal_stdlib: barriers, shuffles and simdgroup matrices.
#pragma once

#include "vector.h"

namespace metal {

enum class mem_flags {
  mem_none = 0,
  mem_device = emulator::kDeviceFence,
  mem_threadgroup = emulator::kThreadgroupFence,
};

METAL_FUNC constexpr mem_flags operator|(mem_flags a, mem_flags b) {
  return mem_flags(int(a) | int(b));
}

METAL_FUNC void threadgroup_barrier(mem_flags flags, int line = __builtin_LINE()) {
  emulator::resume(emulator::join_threadgroup_barrier(int(flags), line));
}

// Without flags it orders no memory, so the lanes need not wait for each other.
METAL_FUNC void simdgroup_barrier(mem_flags flags, int line = __builtin_LINE()) {
  if (flags == mem_flags::mem_none) return emulator::pass(line);
  emulator::resume(emulator::join_simdgroup_barrier(int(flags), line));
}

template <typename T>
  requires(sizeof(T) == 4)
METAL_FUNC T simd_shuffle(T data, ushort lane, int line = __builtin_LINE()) {
  const auto bits = __builtin_bit_cast(uint, data);
  return __builtin_bit_cast(T, uint(emulator::resume(emulator::join_shuffle(bits, lane, line))));
}

template <typename T>
METAL_FUNC T simd_shuffle_xor(T data, ushort mask, int line = __builtin_LINE()) {
  return simd_shuffle(data, ushort(emulator::position().index % emulator::kLanes ^ mask), line);
}

// Unlike a shuffle's, the source must be the same in every lane.
template <typename T>
METAL_FUNC T simd_broadcast(T data, ushort lane, int line = __builtin_LINE()) {
  emulator::pass(-1 - lane);
  return simd_shuffle(data, lane, line);
}

template <typename T>
METAL_FUNC T quad_broadcast(T data, ushort lane, int line = __builtin_LINE()) {
  emulator::pass(-1 - lane);
  const unsigned first = emulator::position().index % emulator::kLanes / 4 * 4;
  return simd_shuffle(data, ushort(lane < 4 ? first + lane : emulator::kLanes), line);
}

#define DEFINE_REDUCTION(name, combined)                                           \
  template <typename T>                                                            \
  METAL_FUNC T name(T data, int line = __builtin_LINE()) {                         \
    const auto combine = [](uint x, uint y) {                                      \
      const T a = __builtin_bit_cast(T, x), b = __builtin_bit_cast(T, y);          \
      return __builtin_bit_cast(uint, T(combined));                                \
    };                                                                             \
    const auto bits = __builtin_bit_cast(uint, data);                              \
    return __builtin_bit_cast(                                                     \
        T, uint(emulator::resume(emulator::join_reduction(bits, combine, line)))); \
  }
DEFINE_REDUCTION(simd_sum, a + b)
DEFINE_REDUCTION(simd_min, b < a ? b : a)
DEFINE_REDUCTION(simd_max, a < b ? b : a)
#undef DEFINE_REDUCTION

METAL_FUNC bool simd_any(bool value, int line = __builtin_LINE()) {
  return simd_max(int(value), line) != 0;
}

template <typename T, int Columns, int Rows = Columns>
struct simdgroup_matrix {
  static_assert(std::is_same_v<T, float> && Columns == 8 && Rows == 8);

  METAL_FUNC vec<T, 2>& thread_elements() { return elements; }
  METAL_FUNC emulator::Pair pair() const { return {elements.x, elements.y}; }

  vec<T, 2> elements;
};
using simdgroup_float8x8 = simdgroup_matrix<float, 8, 8>;

METAL_FUNC void simdgroup_multiply_accumulate(simdgroup_float8x8& d, const simdgroup_float8x8& a,
                                              const simdgroup_float8x8& b,
                                              const simdgroup_float8x8& c,
                                              int line = __builtin_LINE()) {
  const auto bits = emulator::resume(emulator::join_product(a.pair(), b.pair(), c.pair(), line));
  const auto sum = __builtin_bit_cast(emulator::Pair, bits);
  d.elements.x = sum.first;
  d.elements.y = sum.second;
}

}  // namespace metal
