// The records of metal/factor.
#pragma once

#include "plan/portable/records.h"

namespace mlx_cholesky::plan {

template <>
struct Record<SmallArguments> {
  static Bindings bindings(auto& p) {
    return {{&p.a, &p.outcome.slack.entry, &p.outcome.jitter}, {p.l.buffer, p.outcome.buffer}};
  }
  static int width(const auto& p) { return lanes_for(p.l.rows); }
  static Choices variant(const auto& p) {
    return {width(p), p.l.rows > 0 ? layout_of_input(p.a, p.l, width(p)) : kStrided};
  }
  static Grid grid(const auto& p) { return shared_simdgroups(p.batch, width(p)); }
  static int64_t multiply_adds(const auto& p) {
    return seated_lanes(p.batch, width(p)) * factor_block_work(p.l.rows);
  }
};

template <>
struct Record<MediumArguments> {
  static Bindings bindings(auto& p) {
    return {{&p.a, &p.outcome.slack.entry, &p.outcome.jitter}, {p.l.buffer, p.outcome.buffer}};
  }
  static Choices variant(const auto& p) { return {layout_of_input(p.a, p.l, kBlock)}; }
  static Grid grid(const auto& p) { return shared_simdgroups(p.batch, kLanes); }
  static int64_t multiply_adds(const auto& p) {
    const int lead = (p.l.rows - 1) % kBlock + 1;
    int64_t work = factor_block_work(lead);
    for (int left = lead; left < p.l.rows; left += kBlock) {
      const int64_t blocks = (p.l.rows - left) / kBlock;  // from the diagonal down
      work += blocks * ceil_div(left, 8) * 8 * kBlock + substitute_row_work(lead) +
              (blocks - 1) * substitute_row_work(kBlock) + factor_block_work(kBlock);
    }
    return p.batch.count * kLanes * work;
  }
};

template <>
struct Record<Potf2Arguments> {
  static Bindings bindings(auto& p) {
    return {{&p.a, &p.factoring.slack.entry}, {p.l.buffer, p.factoring.info}};
  }
  static Choices variant(const auto& p) { return {layout_of_input(p.a, p.l)}; }
  static Grid grid(const auto& p) { return {1, p.batch.count}; }
  static int64_t multiply_adds(const auto& p) {
    return p.batch.count * diagonal_tile_work(p.l.rows);
  }
};

template <>
struct Record<TrsmArguments> {
  static Bindings bindings(auto& p) { return {{&p.b}, {p.x.buffer, p.factoring.info}}; }
  static Choices variant(const auto& p) { return {layout_of_input(p.b, p.x)}; }
  static Grid grid(const auto& p) { return {ceil_div(p.x.rows, kTile), p.batch.count}; }
  static int64_t multiply_adds(const auto& p) {
    return p.batch.count * grid(p).groups * kTile * (2 * substitute_row_work(kBlock) + kBlockArea);
  }
};

template <>
struct Record<SyrkArguments> {
  static Bindings bindings(auto& p) {
    return {{&p.l10, &p.a11, &p.factoring.slack.entry}, {p.l11.buffer, p.factoring.info}};
  }
  static Choices variant(const auto& p) { return {layout_of_input(p.a11, p.l11)}; }
  static Grid grid(const auto& p) { return {lower_tiles(p.l11), p.batch.count}; }
  static int64_t multiply_adds(const auto& p) {
    return p.batch.count *
           (lower_tiles(p.l11) * kTileArea * p.l10.cols + diagonal_tile_work(p.l11.rows));
  }
};

template <>
struct Record<TrailingArguments> {
  static Bindings bindings(auto& p) { return {{&p.a22}, {p.l22.buffer, p.factoring.info}}; }
  static Choices variant(const auto& p) { return {layout_of_input(p.a22, p.l22)}; }
  static Grid grid(const auto& p) { return {lower_tiles(p.l22), p.batch.count}; }
  static int64_t multiply_adds(const auto& p) {
    return p.batch.count * lower_tiles(p.l22) * kTileArea * p.l21.cols;
  }
};

template <>
struct Record<FixupArguments> {
  static Bindings bindings(auto& p) { return {{}, {p.l.buffer}}; }
  static Choices variant(const auto& p) { return {layout_of(p.l) | kRows}; }
  static Grid grid(const auto& p) { return {lower_tiles(p.l) - 1, p.batch.count}; }
};

template <>
struct Record<JitterArguments> {
  static Bindings bindings(auto& p) { return {{&p.a, &p.jitter, &p.info}, {p.l.buffer}}; }
  static Grid grid(const auto& p) {
    return {std::max<int64_t>(1, ceil_div(p.l.rows, kTile)), p.batch.count};
  }
};

template <>
struct Record<JudgeTryArguments> {
  static Bindings bindings(auto& p) { return {{&p.a, &p.jitter, &p.l}, {p.info, p.added}}; }
  static Grid grid(const auto& p) { return {1, p.batch.count}; }
};

template <>
struct Record<FactorGradientArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.cotangent}, {p.g.buffer}}; }
  static int width(const auto& p) { return lanes_for(p.l.rows); }
  static Choices variant(const auto& p) { return {width(p)}; }
  static Grid grid(const auto& p) { return shared_simdgroups(p.batch, width(p)); }
  static int64_t multiply_adds(const auto& p) {
    return seated_lanes(p.batch, width(p)) * width(p) * (3 * width(p) - 1) / 2;
  }
};

}  // namespace mlx_cholesky::plan
