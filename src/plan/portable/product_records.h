// The records of metal/product.
#pragma once

#include "plan/portable/records.h"

namespace mlx_cholesky::plan {

template <>
struct Record<GemmArguments> {
  static Bindings bindings(auto& p) { return {{&p.a, &p.b, &p.s}, {p.c.buffer}}; }
  static Choices variant(const auto& p) {
    const bool is_whole = is_full(p.s) && is_full(p.c) && !p.mirrored &&
                          (layout_of(p.s) & layout_of(p.c) & kWholeRows) == kWholeRows;
    const int allowed = is_whole ? ~0 : ~kWhole;
    return {layout_of(p.a, kTile, kStepDepth) & allowed,
            layout_of(p.b, kTile, kStepDepth) & allowed};
  }
  static Grid grid(const auto& p) {
    const int64_t partials = p.partial_depth > 0 ? ceil_div(p.a.cols, p.partial_depth) : 1;
    return {ceil_div(p.c.rows, kTile) * ceil_div(p.c.cols, kTile) * partials, p.batch.count};
  }
  static int64_t multiply_adds(const auto& p) {
    return p.batch.count * tiled_product_work(p.a, p.b, p.c, kTile, kStepDepth);
  }
};

template <>
struct Record<GemmSmallArguments> {
  static Bindings bindings(auto& p) { return {{&p.a, &p.b, &p.s}, {p.c.buffer}}; }
  static int width(const auto& p) { return lanes_for(std::max({p.c.rows, p.c.cols, p.a.cols})); }
  static Choices variant(const auto& p) { return {width(p)}; }
  static Grid grid(const auto& p) { return shared_simdgroups(p.batch, width(p)); }
  static int64_t multiply_adds(const auto& p) {
    return seated_lanes(p.batch, width(p)) * width(p) * width(p);
  }
};

template <>
struct Record<DotsArguments> {
  static int64_t patches(const auto& p) {
    return ceil_div(p.partials.rows, kDotsRows) * ceil_div(p.partials.cols, kDotsCols);
  }
  static Bindings bindings(auto& p) { return {{&p.a, &p.b}, {p.partials.buffer}}; }
  static Grid grid(const auto& p) {
    return {ceil_div(patches(p) * ceil_div(p.a.cols, kDotsDepth), kSmallSimdgroups), p.batch.count};
  }
  static int64_t multiply_adds(const auto& p) {
    return p.batch.count * patches(p) * kDotsRows * kDotsCols * ceil_div(p.a.cols, kLanes) * kLanes;
  }
};

template <>
struct Record<DifferenceArguments> {
  static Bindings bindings(auto& p) { return {{&p.a, &p.b, &p.verdict}, {p.c.buffer}}; }
  static Grid grid(const auto& p) {
    const int64_t blocks = ceil_div(p.c.rows, kBlock) * ceil_div(p.c.cols, kBlock);
    return {ceil_div(blocks, kSmallSimdgroups), p.batch.count};
  }
};

template <>
struct Record<SplitKSumArguments> {
  static Bindings bindings(auto& p) { return {{&p.partials, &p.s}, {p.c.buffer}}; }
  static Grid grid(const auto& p) {
    return {ceil_div(ceil_div(p.count, kPartialsAtOnce) * p.c.rows * p.c.cols, kTileThreads),
            p.batch.count};
  }
};

}  // namespace mlx_cholesky::plan
