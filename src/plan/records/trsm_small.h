// The record of metal/trsm_small.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::TrsmSmallArguments> {
  using Arguments = chol::TrsmSmallArguments;
  static constexpr const char* kName = "cholesky_trsm_small";
  static constexpr int kThreads = chol::kTileThreads;

  static Bindings bindings(Arguments& p) { return {.reads = {&p.l, &p.b}, .writes = {p.x.buffer}}; }
  static Grid grid(const Arguments& p) { return {pieces(p.x.cols, kThreads), p.batch.count}; }
  static int64_t multiply_adds(const Arguments& p) {
    return p.batch.count * pieces(p.x.cols, chol::kLanes) * chol::kLanes *
           substitute_row_work(p.l.rows);
  }
};

}  // namespace mlx_cholesky::plan
