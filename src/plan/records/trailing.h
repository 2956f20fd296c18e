// The record of metal/trailing.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::TrailingArguments> {
  using Arguments = chol::TrailingArguments;
  static constexpr const char* kName = "cholesky_trailing";
  static constexpr int kThreads = chol::kTileThreads;

  static Bindings bindings(Arguments& p) {
    return {.reads = {&p.a22}, .writes = {p.l22.buffer, p.factoring.info}};
  }
  static Grid grid(const Arguments& p) { return {lower_tiles(p.l22), p.batch.count}; }
  static int64_t multiply_adds(const Arguments& p) {
    return p.batch.count * lower_tiles(p.l22) * kTileArea * p.l21.cols;
  }
};

}  // namespace mlx_cholesky::plan
