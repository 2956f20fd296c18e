// The record of metal/gemm.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::GemmArguments> {
  using Arguments = chol::GemmArguments;
  static constexpr const char* kName = "cholesky_gemm";
  static constexpr int kThreads = chol::kTileThreads;

  static Bindings bindings(Arguments& p) {
    return {.reads = {&p.a, &p.b, &p.s}, .writes = {p.c.buffer}};
  }
  static Grid grid(const Arguments& p) {
    const int64_t parts = p.part_depth > 0 ? pieces(p.a.cols, p.part_depth) : 1;
    return {pieces(p.c.rows, chol::kTile) * pieces(p.c.cols, chol::kTile) * parts, p.batch.count};
  }
  static int64_t multiply_adds(const Arguments& p) {
    return p.batch.count * tiled_product_work(p.a, p.b, p.c, chol::kTile, chol::kStepDepth);
  }
};

}  // namespace mlx_cholesky::plan
