// The record of metal/small.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::SmallArguments> {
  using Arguments = chol::SmallArguments;
  static constexpr const char* kName = "cholesky_small";
  static constexpr int kThreads = chol::kTileThreads;

  static Bindings bindings(Arguments& p) {
    return {.reads = {&p.a, &p.factoring.last_entry}, .writes = {p.l.buffer, p.factoring.info}};
  }
  static Grid grid(const Arguments& p) { return shared_simdgroups(p.batch, p.width); }
  static int64_t multiply_adds(const Arguments& p) {
    return p.batch.count * lane_triangle(p.width);
  }
};

}  // namespace mlx_cholesky::plan
