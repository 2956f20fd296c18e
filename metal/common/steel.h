// MLX's steel templates, and the macros that a port of the kernels may define before this file.
#pragma once

#include <metal_stdlib>

#include "mlx/backend/metal/kernels/steel/defines.h"

using namespace metal;

#ifdef UNROLL
#undef STEEL_PRAGMA_UNROLL
#define STEEL_PRAGMA_UNROLL UNROLL
#else
#define UNROLL STEEL_PRAGMA_UNROLL
#define NO_UNROLL _Pragma("clang loop unroll(disable)")
#endif

#ifndef THREADGROUP_ARRAY
#define THREADGROUP_ARRAY(T, name, count) threadgroup T name[count] __attribute__((aligned(16)))
#endif

// Steel names this type in specializations that we never instantiate. Declaring it here spares us
// MLX's utils.h, which only Apple's compiler can read and so none of our checks could.
struct complex64_t {
  float real;
  float imag;
  METAL_FUNC complex64_t() thread : real(0), imag(0) {}
  METAL_FUNC complex64_t(float re, float im) thread : real(re), imag(im) {}
};

#include "mlx/backend/metal/kernels/steel/gemm/loader.h"
#include "mlx/backend/metal/kernels/steel/gemm/mma.h"

namespace chol {

// The depth of one simdgroup matrix.
constant constexpr int kSlice = 8;

}  // namespace chol
