// The record of metal/trsv.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::TrsvArguments> {
  using Arguments = chol::TrsvArguments;
  static constexpr const char* kName = "cholesky_trsv";
  static constexpr int kThreads = chol::kVectorThreads;

  static Bindings bindings(Arguments& p) {
    return {.reads = {&p.l, &p.b1}, .writes = {p.x1.buffer}};
  }
  static Grid grid(const Arguments& p) {
    return {pieces(p.x1.rows, kThreads) * p.x1.cols, p.batch.count};
  }
  static int64_t multiply_adds(const Arguments& p) {
    int64_t own_blocks = 0;
    for (int64_t step = 0; step < pieces(p.l.cols - p.x0.rows, chol::kBlock); ++step) {
      own_blocks += chol::kVectorSimdgroups - step;
    }
    return p.batch.count * (grid(p).groups * kThreads * p.x0.rows +
                            p.x1.cols * own_blocks * chol::kBlock * chol::kBlock);
  }
};

}  // namespace mlx_cholesky::plan
