// The record of metal/add_parts.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::AddPartsArguments> {
  using Arguments = chol::AddPartsArguments;
  static constexpr const char* kName = "cholesky_add_parts";
  static constexpr int kThreads = chol::kTileThreads;

  static Bindings bindings(Arguments& p) {
    return {.reads = {&p.parts, &p.s}, .writes = {p.c.buffer}};
  }
  static Grid grid(const Arguments& p) {
    return {pieces(pieces(p.count, chol::kPartsAtOnce) * p.c.rows * p.c.cols, kThreads),
            p.batch.count};
  }
  static int64_t multiply_adds(const Arguments&) { return 0; }
};

}  // namespace mlx_cholesky::plan
