// The record of metal/pivoted_column.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::PivotedColumnArguments> {
  using Arguments = chol::PivotedColumnArguments;
  static constexpr const char* kName = "cholesky_pivoted_column";
  static constexpr int kThreads = chol::kTileThreads;

  static Bindings bindings(Arguments& p) {
    return {{&p.a}, {p.f.buffer, p.pivots, p.rank, p.diagonal.buffer, p.candidates.buffer}};
  }

  static Grid grid(const Arguments& p) { return {p.candidates.rows, p.batch.count}; }

  // If the column finds a pivot.
  static int64_t multiply_adds(const Arguments& p) {
    const int64_t depth = pieces(p.column - p.first, chol::kPivotDepth) * chol::kPivotDepth;
    return p.batch.count * (p.diagonal.rows * depth + 3 * (p.f.rows - p.column));
  }
};

}  // namespace mlx_cholesky::plan
