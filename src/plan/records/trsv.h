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
  static Grid grid(const Arguments& p) { return {pieces(p.x1.rows, kThreads), p.batch.count}; }
  static int64_t multiply_adds(const Arguments& p) {
    using chol::kBlock;
    const int64_t solved = p.l.cols - p.x0.rows;
    return p.batch.count *
           (multiplied_blocks(p.x0.rows, solved, p.x1.rows) * kBlockArea +
            pieces(solved, kBlock) * chol::kLanes * solve_vector_work(kBlock, kBlock));
  }
};

}  // namespace mlx_cholesky::plan
