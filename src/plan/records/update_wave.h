// The record of metal/update_wave.metal.
#pragma once

#include "plan/records/reflections.h"

namespace mlx_cholesky::plan {

template <>
struct Record<chol::UpdateWaveArguments> {
  using Arguments = chol::UpdateWaveArguments;
  static constexpr const char* kName = "cholesky_update_wave";
  static constexpr int kThreads = chol::kUpdateRows;

  static Bindings bindings(Arguments& p) { return {{&p.l, &p.v}, {p.m.buffer, p.work.buffer}}; }

  // From a chunk's diagonal tile down.
  static int rows_left(const Arguments& p, int chunk) {
    return p.m.rows - (p.wave - chunk) * chol::kUpdateRows;
  }

  // The newest chunk has the most tiles.
  static Grid grid(const Arguments& p) {
    const int rows = rows_left(p, p.first_chunk + p.chunks - 1);
    return {p.chunks * pieces(rows, chol::kUpdateRows), p.batch.count};
  }

  // Simdgroups work whole, if they have any row.
  static int64_t multiply_adds(const Arguments& p) {
    using chol::kLanes;
    int64_t made = 0, reflected = 0;
    for (int chunk = p.first_chunk; chunk < p.first_chunk + p.chunks; ++chunk) {
      const int rows = rows_left(p, chunk), columns = std::min<int>(rows, chol::kUpdateRows);
      made += columns;
      if (chunk < p.wave) reflected += pieces(rows, kLanes) * chol::kUpdateRows;
      for (int col = 0; col < columns; ++col) reflected += pieces(columns, kLanes) - col / kLanes;
    }
    return p.batch.count * kLanes *
           (made * make_reflector_work(p.chunk) + reflected * reflect_row_work(p.chunk));
  }
};

}  // namespace mlx_cholesky::plan
