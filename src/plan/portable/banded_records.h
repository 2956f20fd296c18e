// The records of metal/banded.
#pragma once

#include <limits>
#include <stdexcept>

#include "plan/portable/records.h"

namespace mlx_cholesky::plan {

// Short series share a layer of the grid, so that no threadgroup is mostly idle.
inline Tasks tasks_of(const Batch& batch, int64_t each) {
  if (each > std::numeric_limits<int>::max()) {
    throw std::length_error("[mlx_cholesky] The series is too large for a GPU.");
  }
  const int64_t matrices = ceil_div(batch.count, ceil_div(batch.count, ceil_div(1 << 16, each)));
  return {static_cast<int>(each), static_cast<int>(matrices)};
}

inline Grid task_grid(const auto& p, int lanes) {
  return {ceil_div(int64_t{p.tasks.each} * p.tasks.matrices * lanes, kSmallThreads),
          ceil_div(p.batch.count, p.tasks.matrices)};
}

struct RunRecord {
  static int lanes(const auto& p) {
    return static_cast<int>(std::bit_ceil<unsigned>(p.level.size));
  }
  static Choices variant(const auto& p) { return {lanes(p)}; }
  static Grid grid(const auto& p) { return task_grid(p, lanes(p)); }
};

template <>
struct Record<BandedCholeskyArguments> : RunRecord {
  static Bindings bindings(auto& p) {
    return {{&p.a.diagonal.view, &p.a.addend.view, &p.a.below.view},
            {p.factor.buffer, p.reduced.buffer}};
  }
};

template <>
struct Record<BandedQrArguments> : RunRecord {
  static Bindings bindings(auto& p) {
    return {{&p.stairs.rows.view, &p.squares}, {p.factor.buffer, p.reduced.buffer}};
  }
};

template <>
struct Record<BandedForwardArguments> : RunRecord {
  static Bindings bindings(auto& p) {
    return {{&p.factor, &p.b, &p.addend}, {p.x.buffer, p.y.buffer, p.reduced.buffer}};
  }
};

template <>
struct Record<BandedBackwardArguments> : RunRecord {
  static Bindings bindings(auto& p) { return {{&p.factor, &p.y}, {p.x.buffer}}; }
};

template <>
struct Record<BandedInverseArguments> : RunRecord {
  static Bindings bindings(auto& p) { return {{&p.factor}, {p.z.buffer}}; }
};

template <>
struct Record<BandedFrontArguments> {
  static Bindings bindings(auto& p) {
    return {{&p.a.diagonal.view, &p.a.addend.view, &p.a.below.view}, {p.fronts.view.buffer}};
  }
  static Grid grid(const auto& p) { return task_grid(p, 1); }
};

template <>
struct Record<BandedRowsArguments> {
  static Bindings bindings(auto& p) { return {{&p.stairs.rows.view}, {p.fronts.view.buffer}}; }
  static Grid grid(const auto& p) { return task_grid(p, 1); }
};

template <>
struct Record<BandedPivotsArguments> {
  static Bindings bindings(auto& p) {
    return {{&p.squares}, {p.triangles.view.buffer, p.slots.view.buffer}};
  }
  static Grid grid(const auto& p) { return task_grid(p, kLanes); }
};

template <>
struct Record<BandedProductArguments> {
  static Bindings bindings(auto& p) { return {{&p.a, &p.b}, {p.c.buffer}}; }
  static Choices variant(const auto& p) { return {p.result}; }
  static Grid grid(const auto& p) { return task_grid(p, 1); }
};

}  // namespace mlx_cholesky::plan
