// The record of metal/potf2.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::Potf2Arguments> {
  using Arguments = chol::Potf2Arguments;
  static constexpr const char* kName = "cholesky_potf2";
  static constexpr int kThreads = chol::kTileThreads;

  static Bindings bindings(Arguments& p) {
    return {.reads = {&p.a, &p.factoring.slack.entry}, .writes = {p.l.buffer, p.factoring.info}};
  }
  static Grid grid(const Arguments& p) { return {1, p.batch.count}; }
  static int64_t multiply_adds(const Arguments& p) {
    return p.batch.count * diagonal_tile_work(p.l.rows);
  }
};

}  // namespace mlx_cholesky::plan
