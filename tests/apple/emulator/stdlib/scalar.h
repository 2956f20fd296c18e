// Part of metal_stdlib: scalar functions and constants.
#pragma once

#define NAN __builtin_nanf("")
#define INFINITY __builtin_inff()

namespace metal {

// Overloads rather than templates, as in Metal: mixed argument types are ambiguous.
#define DEFINE_INTEGER_FUNCTIONS(T) \
  METAL_FUNC T min(T x, T y) {      \
    return y < x ? y : x;           \
  }                                 \
  METAL_FUNC T max(T x, T y) {      \
    return x < y ? y : x;           \
  }                                 \
  METAL_FUNC T abs(T x) {           \
    return x > 0 ? x : T(0) - x;    \
  }
DEFINE_INTEGER_FUNCTIONS(short)
DEFINE_INTEGER_FUNCTIONS(ushort)
DEFINE_INTEGER_FUNCTIONS(int)
DEFINE_INTEGER_FUNCTIONS(uint)
DEFINE_INTEGER_FUNCTIONS(long)
DEFINE_INTEGER_FUNCTIONS(ulong)
#undef DEFINE_INTEGER_FUNCTIONS

METAL_FUNC float fma(float a, float b, float c) {
  emulator::count_multiply_add();
  return __builtin_fmaf(a, b, c);
}
METAL_FUNC bool isnan(float x) {
  return __builtin_isnan(x);
}
METAL_FUNC bool isfinite(float x) {
  return __builtin_isfinite(x);
}

namespace precise {
// Given one NaN, min and max return the other argument.
METAL_FUNC float min(float x, float y) {
  return __builtin_fminf(x, y);
}
METAL_FUNC float max(float x, float y) {
  return __builtin_fmaxf(x, y);
}
METAL_FUNC float abs(float x) {
  return __builtin_fabsf(x);
}

// These three are correctly rounded in Metal.
METAL_FUNC float sqrt(float x) {
  return __builtin_sqrtf(x);
}
METAL_FUNC float rsqrt(float x) {
  return float(1.0 / __builtin_sqrt(x));
}
METAL_FUNC float divide(float x, float y) {
  return x / y;
}

// Metal allows this one an error of 4 ulp.
METAL_FUNC float log(float x) {
  return float(__builtin_log(x));
}
}  // namespace precise

}  // namespace metal
