// The records of metal/solve.
#pragma once

#include "plan/portable/records.h"

namespace mlx_cholesky::plan {

template <>
struct Record<SolveTinyArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.b}, {p.x.buffer}}; }
  static Choices variant(const auto& p) { return {lanes_for(p.l.rows)}; }
  static Grid grid(const auto& p) { return flat_grid(p.batch.count * p.x.cols); }
  static int64_t multiply_adds(const auto& p) {
    return p.batch.count * p.x.cols * p.l.rows * (p.l.rows - 1) / 2;
  }
};

template <>
struct Record<SolveSmallArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.b}, {p.x.buffer}}; }
  static int width(const auto& p) { return std::max(lanes_for(p.l.rows), kLanes / 2); }
  static Choices variant(const auto& p) { return {width(p), layout_of(p.l, width(p), width(p))}; }
  static Grid grid(const auto& p) { return shared_simdgroups(p.batch, width(p)); }
  static int64_t multiply_adds(const auto& p) {
    return seated_lanes(p.batch, width(p)) * p.x.cols * solve_vector_work(p.x.rows, width(p));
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
struct Record<TrsmWideArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.b}, {p.x.buffer}}; }
  static Choices variant(const auto& p) { return {column_rows(p.l.rows)}; }
  static Grid grid(const auto& p) { return {ceil_div(p.x.cols, kTileThreads), p.batch.count}; }
  static int64_t multiply_adds(const auto& p) {
    return p.batch.count * ceil_div(p.x.cols, kLanes) * kLanes * column_work(p.l.rows);
  }
};

// For the kernels of metal/solve/sweep.h, whose threadgroups take Own::width columns.
template <typename Own>
struct SweepRecord {
  static Bindings bindings(auto& p) { return {{&p.l, &p.b1}, {p.x1.buffer}}; }
  static int64_t across(const auto& p) { return ceil_div(p.x1.cols, Own::width(p)); }
  static Grid grid(const auto& p) {
    return {ceil_div(p.x1.rows, kSweepRows) * across(p), p.batch.count};
  }
  static int64_t multiply_adds(const auto& p) {
    const int64_t solved = ceil_div(p.l.cols - p.x0.rows, kBlock);
    const int64_t blocks =
        ceil_div(p.x1.rows, kBlock) * (p.x0.rows / kBlock) + solved * (solved - 1) / 2;
    return p.batch.count * across(p) * Own::width(p) *
           (blocks * kBlockArea + solved * Own::kDiagonalWork);
  }
};

template <>
struct Record<TrsvArguments> : SweepRecord<Record<TrsvArguments>> {
  static constexpr int64_t kDiagonalWork = kLanes * solve_vector_work(kBlock, kBlock);
  static int width(const auto& p) { return p.x1.cols == 1 ? 1 : 4; }
  static Choices variant(const auto& p) { return {width(p), layout_of(p.l)}; }
};

template <>
struct Record<TrsmNarrowArguments> : SweepRecord<Record<TrsmNarrowArguments>> {
  static constexpr int64_t kDiagonalWork = substitute_row_work(kBlock);
  static int width(const auto&) { return kNarrowColumns; }
  static Choices variant(const auto& p) { return {layout_of(p.l)}; }
};

}  // namespace mlx_cholesky::plan
