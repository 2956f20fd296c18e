// The record of metal/jitter.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::JitterArguments> {
  using Arguments = chol::JitterArguments;
  static constexpr const char* kName = "cholesky_jitter";
  static constexpr int kThreads = chol::kTileThreads;

  static Bindings bindings(Arguments& p) {
    return {.reads = {&p.a, &p.jitter, &p.info}, .writes = {p.l.buffer}};
  }
  static Grid grid(const Arguments& p) {
    return {std::max<int64_t>(1, pieces(p.l.rows, chol::kTile)), p.batch.count};
  }
  static int64_t multiply_adds(const Arguments&) { return 0; }
};

}  // namespace mlx_cholesky::plan
