// The records of metal/update.
#pragma once

#include "plan/portable/records.h"

namespace mlx_cholesky::plan {

// A V without columns is one chunk of zeros.
constexpr int chunks_of(const View& v, int chunk) {
  return static_cast<int>(std::max<int64_t>(1, ceil_div(v.cols, chunk)));
}

constexpr int64_t reflect_row_work(int chunk) {
  return 2 * chunk + 2;
}

constexpr int64_t make_reflector_work(int chunk) {
  return chunk + 9;
}

template <>
struct Record<RotateRowsArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.v, &p.rotations}, {p.m.buffer}}; }
  static Choices variant(const auto& p) { return {layout_of(p.l)}; }
  static Grid grid(const auto& p) {
    return {ceil_div(p.m.rows, int{kRotatedRows} * kTileSimdgroups), p.batch.count};
  }
  static int64_t multiply_adds(const auto& p) {
    constexpr int kStep = int{kRotatedRuns} * kLanes;
    int64_t steps = 0;
    for (int top = 0; top < p.m.rows; top += kRotatedRows) steps += top / kStep + 1;
    return p.batch.count * steps * kStep * kRotatedRows;
  }
};

template <>
struct Record<RotationsArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.p}, {p.rotations.buffer}}; }
  static Grid grid(const auto& p) { return {ceil_div(p.p.rows, kTileThreads), p.batch.count}; }
};

template <>
struct Record<RunningGramsArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.g}, {p.h.buffer}}; }
  static Grid grid(const auto& p) {
    return {ceil_div(lower_tiles(submatrix(p.g, 0, 0, p.g.cols, p.g.cols), 1), kTileThreads),
            p.batch.count};
  }
};

template <>
struct Record<RunningSumsArguments> {
  static Bindings bindings(auto& p) { return {{&p.v}, {p.w.buffer}}; }
  static Grid grid(const auto& p) {
    return {ceil_div(int64_t{p.w.rows} * p.w.cols, kTileThreads), p.batch.count};
  }
};

template <>
struct Record<MinusIdentityArguments> {
  static Bindings bindings(auto& p) { return {{&p.d}, {p.c.buffer}}; }
  static Grid grid(const auto& p) { return {ceil_div(p.d.rows, kTileSimdgroups), p.batch.count}; }
};

template <>
struct Record<UpdateTilesArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.verdict, &p.e, &p.w, &p.b}, {p.m.buffer}}; }
  static Choices variant(const auto& p) {
    return {layout_of_input(p.l, p.m) & (layout_of(p.b, kTile, kStepDepth) | ~kWhole)};
  }
  static Grid grid(const auto& p) { return {lower_tiles(p.m, kTile), p.batch.count}; }
  static int64_t multiply_adds(const auto& p) {
    int64_t depth = 0;
    for (int left = 0; left < p.m.rows; left += kTile) {
      const int edge = (left / p.e.cols + 1) * p.e.cols;
      for (int top = left; top < p.m.rows; top += kTile) {
        depth += ceil_div(std::min({edge, top + kTile, p.m.rows}) - left, kStepDepth) +
                 (top < edge ? 0 : ceil_div(p.b.cols, kStepDepth));
      }
    }
    return p.batch.count * depth * kStepDepth * kTileArea;
  }
};

template <>
struct Record<UpdateSmallArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.v}, {p.m.buffer}}; }
  static Choices variant(const auto& p) { return {std::min<int>(p.width, kPanel), p.chunk}; }
  static Grid grid(const auto& p) { return {1, ceil_div(p.batch.count, kUpdateRows / p.width)}; }
  static int64_t multiply_adds(const auto& p) {
    const int64_t seats = grid(p).layers * (kUpdateRows / p.width);
    const int64_t n = p.m.rows, below = n * p.width - n * (n + 1) / 2;
    return seats * chunks_of(p.v, p.chunk) *
           (n * make_reflector_work(p.chunk) + below * reflect_row_work(p.chunk));
  }
};

template <>
struct Record<UpdateWaveArguments> {
  static Bindings bindings(auto& p) {
    return {{&p.l, &p.v, &p.verdict}, {p.m.buffer, p.work.buffer}};
  }
  static Choices variant(const auto& p) { return {p.chunk}; }

  // From a chunk's diagonal tile down.
  static int rows_left(const auto& p, int chunk) {
    return p.m.rows - (p.wave - chunk) * kUpdateRows;
  }

  // The newest chunk has the most tiles.
  static Grid grid(const auto& p) {
    const int rows = rows_left(p, p.first_chunk + p.chunks - 1);
    return {p.chunks * ceil_div(rows, kUpdateRows), p.batch.count};
  }

  // Simdgroups work whole, if they have any row. A wave with a verdict seldom has anything to do.
  static int64_t multiply_adds(const auto& p) {
    if (p.verdict.rows > 0) return 0;
    int64_t made = 0, reflected = 0;
    for (int chunk = p.first_chunk; chunk < p.first_chunk + p.chunks; ++chunk) {
      const int rows = rows_left(p, chunk), columns = std::min<int>(rows, kUpdateRows);
      made += columns;
      if (chunk < p.wave) reflected += ceil_div(rows, kLanes) * kUpdateRows;
      for (int col = 0; col < columns; ++col) reflected += ceil_div(columns, kLanes) - col / kLanes;
    }
    return p.batch.count * kLanes *
           (made * make_reflector_work(p.chunk) + reflected * reflect_row_work(p.chunk));
  }
};

}  // namespace mlx_cholesky::plan
