// The record of metal/density_gradient.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::DensityGradientArguments> {
  using Arguments = chol::DensityGradientArguments;
  static constexpr const char* kName = "cholesky_density_gradient";
  static constexpr int kThreads = chol::kDensityThreads;

  static Bindings bindings(Arguments& p) {
    return {.reads = {&p.l, &p.alpha, &p.weight}, .writes = {p.g.buffer}};
  }

  static Grid grid(const Arguments& p) { return {1, p.batch.count}; }

  // Each thread substitutes twice, from its simdgroup's first row.
  static int64_t multiply_adds(const Arguments& p) {
    const int64_t order = pieces(p.l.rows, chol::kDensityRun) * chol::kDensityRun;
    int64_t work = int64_t{p.g.rows} * p.g.cols;
    for (int64_t rows = order; rows > 0; rows -= chol::kLanes) {
      work += std::min<int64_t>(rows, chol::kLanes) * rows * (rows - 1);
    }
    return p.batch.count * work;
  }
};

}  // namespace mlx_cholesky::plan
