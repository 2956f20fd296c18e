// The record of metal/solve_medium.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::SolveMediumArguments> {
  using Arguments = chol::SolveMediumArguments;
  static constexpr const char* kName = "cholesky_solve_medium";
  static constexpr int kThreads = chol::kSmallThreads;

  static Bindings bindings(Arguments& p) { return {.reads = {&p.l, &p.b}, .writes = {p.x.buffer}}; }
  static Grid grid(const Arguments& p) { return shared_simdgroups(p.batch, chol::kLanes); }
  static int64_t multiply_adds(const Arguments& p) {
    using chol::kBlock;
    const int64_t lead = p.l.rows - kBlock;
    return p.batch.count * chol::kLanes * p.x.cols *
           (solve_vector_work(lead, kBlock) + pieces(lead, 4) * 4 +
            solve_vector_work(kBlock, kBlock));
  }
};

}  // namespace mlx_cholesky::plan
