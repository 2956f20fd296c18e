// The record of metal/solve_small.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::SolveSmallArguments> {
  using Arguments = chol::SolveSmallArguments;
  static constexpr const char* kName = "cholesky_solve_small";
  static constexpr int kThreads = chol::kTileThreads;

  static Bindings bindings(Arguments& p) { return {.reads = {&p.l, &p.b}, .writes = {p.x.buffer}}; }
  static Grid grid(const Arguments& p) { return shared_simdgroups(p.batch, p.width); }
  static int64_t multiply_adds(const Arguments& p) {
    return p.batch.count * p.x.cols * p.width * (p.width - 1);
  }
};

}  // namespace mlx_cholesky::plan
