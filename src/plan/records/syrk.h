// The record of metal/syrk.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::SyrkArguments> {
  using Arguments = chol::SyrkArguments;
  static constexpr const char* kName = "cholesky_syrk";
  static constexpr int kThreads = chol::kTileThreads;

  static Bindings bindings(Arguments& p) {
    return {.reads = {&p.l10, &p.a11, &p.factoring.slack.entry},
            .writes = {p.l11.buffer, p.factoring.info}};
  }
  static Grid grid(const Arguments& p) { return {lower_tiles(p.l11), p.batch.count}; }
  static int64_t multiply_adds(const Arguments& p) {
    return p.batch.count *
           (lower_tiles(p.l11) * kTileArea * p.l10.cols + diagonal_tile_work(p.l11.rows));
  }
};

}  // namespace mlx_cholesky::plan
