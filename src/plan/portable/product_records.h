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
  static int side(const auto& p) {
    const int most = std::max({p.c.rows, p.c.cols, p.a.cols}), step = most > kBlock / 2 ? 8 : 4;
    return static_cast<int>(ceil_div(most, step) * step);
  }
  static Choices variant(const auto& p) { return {side(p)}; }
  static Grid grid(const auto& p) { return shared_simdgroups(p.batch, lanes_for(side(p))); }
  static int64_t multiply_adds(const auto& p) {
    return seated_lanes(p.batch, lanes_for(side(p))) * side(p) * side(p);
  }
};

template <>
struct Record<GemmThinArguments> {
  static Bindings bindings(auto& p) { return {{&p.a, &p.b, &p.s}, {p.c.buffer}}; }
  // Several rows for each thread share the loads of B, and the work of finding the matrices.
  static int rows(const auto& p) {
    return is_full(p.a) && p.c.rows > 2 && (p.c.cols > 1 || p.a.cols <= 8) ? 4 : 1;
  }
  static int run(const auto& p) { return rows(p) == 1 && p.a.cols >> p.log_width > 12 ? 8 : 4; }
  static Choices variant(const auto& p) { return {rows(p), run(p)}; }
  static Grid grid(const auto& p) {
    return flat_grid(p.batch.count * ceil_div(p.c.rows, rows(p)) * p.c.cols << p.log_width);
  }
  static int64_t multiply_adds(const auto& p) {
    const int width = 1 << p.log_width;
    int64_t runs = 0;
    for (int top = 0; top < p.c.rows; top += rows(p)) {
      for (int col = 0; col < span(p.c, top, rows(p)).second; ++col) {
        const auto a = span(p.a, top, 1), b = span(p.b, col, 1);
        const int64_t terms = std::min(a.second, b.second) - std::max(a.first, b.first);
        for (int64_t own = terms; own > std::max<int64_t>(terms - width, 0); --own)
          runs += ceil_div(own, run(p) * width);
      }
    }
    return p.batch.count * runs * run(p) * rows(p);
  }
};

template <>
struct Record<GramArguments> {
  static Bindings bindings(auto& p) { return {{&p.x, &p.weights, &p.center, &p.s}, {p.c.buffer}}; }
  static int width(int rows) { return static_cast<int>(ceil_div(rows, 8) * 8); }
  static Choices variant(const auto& p) { return {width(p.x.rows)}; }
  static Grid grid(const auto& p) {
    return {ceil_div(p.batch.count * ceil_div(p.x.cols, p.depth), kSmallSimdgroups), 1};
  }
  static int64_t multiply_adds(const auto& p) {
    const int64_t count = width(p.x.rows) / 8, step = count > 2 ? 8 : 32 / count;
    return p.batch.count * ceil_div(p.x.cols, step) * step * count * (count + 1) / 2 * 8 * 8;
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
  static Bindings bindings(auto& p) { return {{&p.a, &p.b, &p.verdict, &p.w}, {p.c.buffer}}; }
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
