// The record of metal/judge_try.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::JudgeTryArguments> {
  using Arguments = chol::JudgeTryArguments;
  static constexpr const char* kName = "cholesky_judge_try";
  static constexpr int kThreads = chol::kJudgeThreads;

  static Bindings bindings(Arguments& p) {
    return {.reads = {&p.a, &p.jitter, &p.l}, .writes = {p.info, p.added}};
  }
  static Grid grid(const Arguments& p) { return {1, p.batch.count}; }
  static int64_t multiply_adds(const Arguments&) { return 0; }
};

}  // namespace mlx_cholesky::plan
