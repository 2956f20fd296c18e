// The record of metal/update_small.metal.
#pragma once

#include "plan/records/reflections.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::UpdateSmallArguments> {
  using Arguments = chol::UpdateSmallArguments;
  static constexpr const char* kName = "cholesky_update_small";
  static constexpr int kThreads = chol::kUpdateRows;

  static Bindings bindings(Arguments& p) { return {{&p.l, &p.v}, {p.m.buffer}}; }

  static Grid grid(const Arguments& p) { return {1, pieces(p.batch.count, kThreads / p.width)}; }

  static int64_t multiply_adds(const Arguments& p) {
    const int64_t seats = grid(p).layers * (kThreads / p.width);
    const int64_t n = p.m.rows, below = n * p.width - n * (n + 1) / 2;
    return seats * chunks_of(p.v, p.chunk) *
           (n * make_reflector_work(p.chunk) + below * reflect_row_work(p.chunk));
  }
};

}  // namespace mlx_cholesky::plan
