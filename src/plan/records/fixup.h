// The record of metal/fixup.metal.
#pragma once

#include "plan/records/common.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::FixupArguments> {
  using Arguments = chol::FixupArguments;
  static constexpr const char* kName = "cholesky_fixup";
  static constexpr int kThreads = chol::kTileThreads;

  static Bindings bindings(Arguments& p) { return {.reads = {}, .writes = {p.l.buffer}}; }
  static Grid grid(const Arguments& p) { return {lower_tiles(p.l) - 1, p.batch.count}; }
  static int64_t multiply_adds(const Arguments&) { return 0; }
};

}  // namespace mlx_cholesky::plan
