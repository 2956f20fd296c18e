// The records of metal/density.
#pragma once

#include "plan/portable/records.h"

namespace mlx_cholesky::plan {

template <>
struct Record<LogdetArguments> {
  static Bindings bindings(auto& p) { return {{&p.l}, {p.value.buffer}}; }
  static Grid grid(const auto& p) { return {1, ceil_div(p.batch.count, kLogdetThreads / p.width)}; }
};

template <>
struct Record<DensityGradientArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.alpha, &p.weight}, {p.g.buffer}}; }
  static Grid grid(const auto& p) { return {1, p.batch.count}; }

  // Each thread substitutes twice, from its simdgroup's first row.
  static int64_t multiply_adds(const auto& p) {
    const int64_t order = ceil_div(p.l.rows, kDensityRun) * kDensityRun;
    int64_t work = int64_t{p.g.rows} * p.g.cols;
    for (int64_t rows = order; rows > 0; rows -= kLanes) {
      work += std::min<int64_t>(rows, kLanes) * rows * (rows - 1);
    }
    return p.batch.count * work;
  }
};

}  // namespace mlx_cholesky::plan
