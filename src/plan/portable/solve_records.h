// The records of metal/solve.
#pragma once

#include "plan/portable/records.h"

namespace mlx_cholesky::plan {

template <>
struct Record<SolveSmallArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.b}, {p.x.buffer}}; }
  static Grid grid(const auto& p) { return shared_simdgroups(p.batch, p.width); }
  static int64_t multiply_adds(const auto& p) {
    return seated_lanes(p.batch, p.width) * p.x.cols * solve_vector_work(p.x.rows, p.width);
  }
};

template <>
struct Record<SolveMediumArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.b}, {p.x.buffer}}; }
  static Grid grid(const auto& p) { return shared_simdgroups(p.batch, kLanes); }
  static int64_t multiply_adds(const auto& p) {
    const int64_t lead = p.l.rows - kBlock;
    return p.batch.count * kLanes * p.x.cols *
           (solve_vector_work(lead, kBlock) + ceil_div(lead, 4) * 4 +
            solve_vector_work(kBlock, kBlock));
  }
};

template <>
struct Record<TrsmSmallArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.b}, {p.x.buffer}}; }
  static Grid grid(const auto& p) { return {ceil_div(p.x.cols, kTileThreads), p.batch.count}; }
  static int64_t multiply_adds(const auto& p) {
    return p.batch.count * ceil_div(p.x.cols, kLanes) * kLanes * substitute_row_work(p.l.rows);
  }
};

template <>
struct Record<TrsvArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.b1}, {p.x1.buffer}}; }
  static Grid grid(const auto& p) { return {ceil_div(p.x1.rows, kVectorThreads), p.batch.count}; }
  static int64_t multiply_adds(const auto& p) {
    const int64_t solved = p.l.cols - p.x0.rows;
    return p.batch.count * (multiplied_blocks(p.x0.rows, solved, p.x1.rows) * kBlockArea +
                            ceil_div(solved, kBlock) * kLanes * solve_vector_work(kBlock, kBlock));
  }
};

template <>
struct Record<TrsmNarrowArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.b1}, {p.x1.buffer}}; }
  static Grid grid(const auto& p) {
    return {ceil_div(p.x1.rows, kNarrowThreads) * ceil_div(p.x1.cols, p.width), p.batch.count};
  }
  static int64_t multiply_adds(const auto& p) {
    const int64_t solved = p.l.cols - p.x0.rows;
    const int64_t diagonal =
        solved / kBlock * substitute_row_work(kBlock) + substitute_row_work(solved % kBlock);
    return p.batch.count * ceil_div(p.x1.cols, p.width) *
           (multiplied_blocks(p.x0.rows, solved, p.x1.rows) * kBlockArea * p.width +
            diagonal * kLanes);
  }
};

}  // namespace mlx_cholesky::plan
