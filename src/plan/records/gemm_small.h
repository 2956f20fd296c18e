// The record of metal/gemm_small.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::GemmSmallArguments> {
  using Arguments = chol::GemmSmallArguments;
  static constexpr const char* kName = "cholesky_gemm_small";
  static constexpr int kThreads = chol::kSmallThreads;

  static Bindings bindings(Arguments& p) {
    return {.reads = {&p.a, &p.b, &p.s}, .writes = {p.c.buffer}};
  }
  static Grid grid(const Arguments& p) { return shared_simdgroups(p.batch, p.width); }
  static int64_t multiply_adds(const Arguments& p) {
    return seated_lanes(p.batch, p.width) * p.width * p.width;
  }
};

}  // namespace mlx_cholesky::plan
