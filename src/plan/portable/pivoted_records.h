// The records of metal/pivoted.
#pragma once

#include "plan/portable/records.h"

namespace mlx_cholesky::plan {

template <>
struct Record<PivotedColumnArguments> {
  static Bindings bindings(auto& p) {
    return {{&p.a}, {p.f.buffer, p.pivots, p.rank, p.diagonal.buffer, p.candidates.buffer}};
  }
  static Grid grid(const auto& p) { return {p.candidates.rows, p.batch.count}; }

  // If the column finds a pivot.
  static int64_t multiply_adds(const auto& p) {
    const int64_t depth = ceil_div(p.column - p.first, kPivotDepth) * kPivotDepth;
    return p.batch.count * (p.diagonal.rows * depth + 3 * (p.f.rows - p.column));
  }
};

template <>
struct Record<PivotedFinishArguments> {
  static Bindings bindings(auto& p) { return {{&p.candidates}, {p.f.buffer, p.pivots, p.rank}}; }
  static Grid grid(const auto& p) { return {p.candidates.rows, p.batch.count}; }
};

template <>
struct Record<PivotedSmallArguments> {
  static Bindings bindings(auto& p) { return {{&p.a}, {p.f.buffer, p.pivots, p.rank}}; }
  static int width(const auto& p) { return lanes_for(p.f.rows); }
  static Choices variant(const auto& p) { return {width(p)}; }
  static Grid grid(const auto& p) {
    return {1, ceil_div(p.batch.count, std::max(kPivotedSmallThreads / width(p), 1))};
  }

  // If every column finds a pivot.
  static int64_t multiply_adds(const auto& p) {
    const int run = std::min<int>(width(p), kPivotRun);
    const int64_t lanes = ceil_div(p.batch.count * width(p), kLanes) * kLanes;
    int64_t work = 0;
    for (int column = 0; column < p.f.cols; ++column) {
      const int held = std::min<int>(column, kHeldEntries);
      const int64_t stored = ceil_div(column - held, 8) * 8;
      work +=
          lanes * ceil_div(held, run) * run + (3 + stored) * p.batch.count * (p.f.rows - column);
    }
    return work;
  }
};

template <>
struct Record<PivotedStartArguments> {
  static Bindings bindings(auto& p) {
    return {{&p.a}, {p.f.buffer, p.pivots, p.rank, p.diagonal.buffer, p.candidates.buffer}};
  }
  static Grid grid(const auto& p) { return {p.candidates.rows, p.batch.count}; }
};

}  // namespace mlx_cholesky::plan
