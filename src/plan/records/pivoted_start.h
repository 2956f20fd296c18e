// The record of metal/pivoted_start.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::PivotedStartArguments> {
  using Arguments = chol::PivotedStartArguments;
  static constexpr const char* kName = "cholesky_pivoted_start";
  static constexpr int kThreads = chol::kTileThreads;

  static Bindings bindings(Arguments& p) {
    return {{&p.a}, {p.f.buffer, p.pivots, p.rank, p.diagonal.buffer, p.candidates.buffer}};
  }

  static Grid grid(const Arguments& p) { return {p.candidates.rows, p.batch.count}; }

  static int64_t multiply_adds(const Arguments&) { return 0; }
};

}  // namespace mlx_cholesky::plan
