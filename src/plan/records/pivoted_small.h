// The record of metal/pivoted_small.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::PivotedSmallArguments> {
  using Arguments = chol::PivotedSmallArguments;
  static constexpr const char* kName = "cholesky_pivoted_small";
  static constexpr int kThreads = chol::kPivotedSmallThreads;

  static Bindings bindings(Arguments& p) { return {{&p.a}, {p.f.buffer, p.pivots, p.rank}}; }

  static Grid grid(const Arguments& p) { return {1, pieces(p.batch.count, kThreads / p.width)}; }

  // If every column finds a pivot.
  static int64_t multiply_adds(const Arguments& p) {
    const int run = std::min<int>(p.width, chol::kPivotRun);
    const int64_t lanes = pieces(p.batch.count * p.width, chol::kLanes) * chol::kLanes;
    int64_t work = 0;
    for (int column = 0; column < p.f.cols; ++column) {
      work += lanes * pieces(column, run) * run + 3 * p.batch.count * (p.f.rows - column);
    }
    return work;
  }
};

}  // namespace mlx_cholesky::plan
