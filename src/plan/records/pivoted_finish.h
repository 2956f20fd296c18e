// The record of metal/pivoted_finish.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::PivotedFinishArguments> {
  using Arguments = chol::PivotedFinishArguments;
  static constexpr const char* kName = "cholesky_pivoted_finish";
  static constexpr int kThreads = chol::kTileThreads;

  static Bindings bindings(Arguments& p) {
    return {{&p.candidates}, {p.f.buffer, p.pivots, p.rank}};
  }

  static Grid grid(const Arguments& p) { return {p.candidates.rows, p.batch.count}; }

  static int64_t multiply_adds(const Arguments&) { return 0; }
};

}  // namespace mlx_cholesky::plan
