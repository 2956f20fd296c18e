// The record of metal/small.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::SmallArguments> {
  using Arguments = chol::SmallArguments;
  static constexpr const char* kName = "cholesky_small";
  static constexpr int kThreads = chol::kSmallThreads;

  static Bindings bindings(Arguments& p) {
    return {.reads = {&p.a, &p.outcome.slack.entry, &p.outcome.jitter},
            .writes = {p.l.buffer, p.outcome.buffer}};
  }
  static Grid grid(const Arguments& p) { return shared_simdgroups(p.batch, p.width); }
  static int64_t multiply_adds(const Arguments& p) {
    return seated_lanes(p.batch, p.width) * factor_block_work(p.l.rows);
  }
};

}  // namespace mlx_cholesky::plan
