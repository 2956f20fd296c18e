// The record of metal/trsm_narrow.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::TrsmNarrowArguments> {
  using Arguments = chol::TrsmNarrowArguments;
  static constexpr const char* kName = "cholesky_trsm_narrow";
  static constexpr int kThreads = chol::kNarrowThreads;

  static Bindings bindings(Arguments& p) {
    return {.reads = {&p.l, &p.b1}, .writes = {p.x1.buffer}};
  }
  static Grid grid(const Arguments& p) {
    return {pieces(p.x1.rows, kThreads) * pieces(p.x1.cols, p.width), p.batch.count};
  }
  static int64_t multiply_adds(const Arguments& p) {
    using chol::kBlock;
    const int64_t solved = p.l.cols - p.x0.rows;
    const int64_t diagonal =
        solved / kBlock * substitute_row_work(kBlock) + substitute_row_work(solved % kBlock);
    return p.batch.count * pieces(p.x1.cols, p.width) *
           (multiplied_blocks(p.x0.rows, solved, p.x1.rows) * kBlockArea * p.width +
            diagonal * chol::kLanes);
  }
};

}  // namespace mlx_cholesky::plan
