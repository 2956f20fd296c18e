// The record of metal/medium.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::MediumArguments> {
  using Arguments = chol::MediumArguments;
  static constexpr const char* kName = "cholesky_medium";
  static constexpr int kThreads = chol::kSmallThreads;

  static Bindings bindings(Arguments& p) {
    return {.reads = {&p.a, &p.outcome.slack.entry, &p.outcome.jitter},
            .writes = {p.l.buffer, p.outcome.buffer}};
  }
  static Grid grid(const Arguments& p) { return shared_simdgroups(p.batch, chol::kLanes); }
  static int64_t multiply_adds(const Arguments& p) {
    const int64_t lead = p.l.rows - chol::kBlock;
    return p.batch.count * chol::kLanes *
           (factor_block_work(lead) + substitute_row_work(lead) +
            pieces(lead, 4) * 4 * chol::kBlock + factor_block_work(chol::kBlock));
  }
};

}  // namespace mlx_cholesky::plan
