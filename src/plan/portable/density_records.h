// The records of metal/density.
#pragma once

#include "plan/portable/records.h"

namespace mlx_cholesky::plan {

template <>
struct Record<LogdetArguments> {
  static Bindings bindings(auto& p) {
    return {{&p.diagonal, &p.z, &p.deviation}, {p.value.buffer}};
  }
  static Grid grid(const auto& p) { return {1, ceil_div(p.batch.count, kLogdetThreads / p.width)}; }
};

template <>
struct Record<DistancesArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.x, &p.mean}, {p.squares.buffer}}; }
  static Choices variant(const auto& p) { return {column_rows(p.l.rows)}; }
  static Grid grid(const auto& p) {
    return {ceil_div(p.squares.cols, kTileThreads), p.batch.count};
  }
  static int64_t multiply_adds(const auto& p) {
    return p.batch.count * ceil_div(p.squares.cols, kLanes) * kLanes *
           (column_work(p.l.rows) + column_rows(p.l.rows));
  }
};

template <>
struct Record<ColumnSquaresArguments> {
  static Bindings bindings(auto& p) { return {{&p.z, &p.x, &p.mean}, {p.squares.buffer}}; }
  static Grid grid(const auto& p) { return {ceil_div(p.z.cols, kTileThreads), p.batch.count}; }
  static int64_t multiply_adds(const auto& p) {
    return p.batch.count * grid(p).groups * kTileThreads * ceil_div(p.z.rows, kBlock) * kBlock;
  }
};

template <>
struct Record<DensityGradientSmallArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.alpha, &p.weight}, {p.g.buffer}}; }
  static int width(const auto& p) { return lanes_for(p.l.rows); }
  static Choices variant(const auto& p) { return {width(p)}; }
  static Grid grid(const auto& p) { return shared_simdgroups(p.batch, width(p)); }
  static int64_t multiply_adds(const auto& p) {
    return seated_lanes(p.batch, width(p)) * width(p) * width(p);
  }
};

template <>
struct Record<DensityGradientArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.alpha, &p.weight}, {p.g.buffer}}; }
  static Grid grid(const auto& p) { return {1, p.batch.count}; }

  // Each thread substitutes twice, from its simdgroup's first row.
  static int64_t multiply_adds(const auto& p) {
    const int64_t order = ceil_div(p.l.rows, kDensityRun) * kDensityRun;
    int64_t work = int64_t{p.g.rows} * p.g.cols;
    for (int64_t rows = order; rows > 0; rows -= kLanes) {
      work += std::min<int64_t>(rows, kLanes) * rows * (rows - 1);
    }
    return p.batch.count * work;
  }
};

}  // namespace mlx_cholesky::plan
