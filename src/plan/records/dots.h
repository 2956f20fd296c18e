// The record of metal/dots.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::DotsArguments> {
  using Arguments = chol::DotsArguments;
  static constexpr const char* kName = "cholesky_dots";
  static constexpr int kThreads = chol::kSmallThreads;

  static int64_t patches(const Arguments& p) {
    return pieces(p.parts.rows, chol::kDotsSide) * pieces(p.parts.cols, chol::kDotsSide);
  }
  static Bindings bindings(Arguments& p) {
    return {.reads = {&p.a, &p.b}, .writes = {p.parts.buffer}};
  }
  static Grid grid(const Arguments& p) {
    return {patches(p) * pieces(p.a.cols, int{chol::kSmallSimdgroups} * chol::kDotsDepth),
            p.batch.count};
  }
  static int64_t multiply_adds(const Arguments& p) {
    return p.batch.count * patches(p) * chol::kDotsSide * chol::kDotsSide *
           pieces(p.a.cols, chol::kLanes) * chol::kLanes;
  }
};

}  // namespace mlx_cholesky::plan
