// The record of metal/trsm.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::TrsmArguments> {
  using Arguments = chol::TrsmArguments;
  static constexpr const char* kName = "cholesky_trsm";
  static constexpr int kThreads = chol::kTileThreads;

  static Bindings bindings(Arguments& p) {
    return {.reads = {&p.l, &p.b, &p.info}, .writes = {p.x.buffer}};
  }
  static Grid grid(const Arguments& p) { return {pieces(p.x.rows, chol::kTile), p.batch.count}; }
  static int64_t multiply_adds(const Arguments& p) {
    return p.batch.count * grid(p).groups * chol::kTile *
           (2 * substitute_row_work(chol::kBlock) + kBlockArea);
  }
};

}  // namespace mlx_cholesky::plan
