// The record of metal/solve_small.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::SolveSmallArguments> {
  using Arguments = chol::SolveSmallArguments;
  static constexpr const char* kName = "cholesky_solve_small";
  static constexpr int kThreads = chol::kSmallThreads;

  static Bindings bindings(Arguments& p) { return {.reads = {&p.l, &p.b}, .writes = {p.x.buffer}}; }
  static Grid grid(const Arguments& p) { return shared_simdgroups(p.batch, p.width); }
  static int64_t multiply_adds(const Arguments& p) {
    return seated_lanes(p.batch, p.width) * p.x.cols * solve_vector_work(p.x.rows, p.width);
  }
};

}  // namespace mlx_cholesky::plan
