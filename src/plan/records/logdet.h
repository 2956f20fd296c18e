// The record of metal/logdet.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::LogdetArguments> {
  using Arguments = chol::LogdetArguments;
  static constexpr const char* kName = "cholesky_logdet";
  static constexpr int kThreads = chol::kLogdetThreads;

  static Bindings bindings(Arguments& p) { return {.reads = {&p.l}, .writes = {p.value.buffer}}; }
  static Grid grid(const Arguments& p) { return {1, pieces(p.batch.count, kThreads / p.width)}; }
  static int64_t multiply_adds(const Arguments&) { return 0; }
};

}  // namespace mlx_cholesky::plan
