// The records of the tuned kernels. Their multiply-adds count the three products of halves as one.
// Those that both targets use belong to `ampere`, the lesser.
#pragma once

#include <algorithm>

#include "plan/record.h"
#include "plan/tuned/arguments.h"
#include "plan/views.h"

namespace mlx_cholesky::plan {

namespace tuned {
inline constexpr int64_t kTileCube = int64_t{kTile} * kTile * kTile;
}

template <>
struct Record<tuned::SplitArguments> {
  using Arguments = tuned::SplitArguments;
  static constexpr const char* kName = "tuned_split";
  static constexpr int kThreads = chol::kTileThreads;
  static constexpr Target kTarget = Target::kAmpere;

  static Bindings bindings(Arguments& p) { return {{&p.a, &p.b}, {p.scratch}}; }
  static Grid grid(const Arguments& p) {
    return {std::max<int64_t>(p.a_count + p.b_count, pieces(p.flags, 8 * kThreads)), 1,
            tuned::kTileBytes};
  }
  static int64_t multiply_adds(const Arguments&) { return 0; }
};

template <>
struct Record<tuned::PivotsArguments> {
  using Arguments = tuned::PivotsArguments;
  static constexpr const char* kName = "tuned_pivots";
  static constexpr int kThreads = chol::kTile;
  static constexpr Target kTarget = Target::kAmpere;

  static Bindings bindings(Arguments& p) { return {{&p.a}, {p.scratch}}; }
  static Grid grid(const Arguments& p) { return {p.batch.count * p.tiles, 1}; }
  static int64_t multiply_adds(const Arguments&) { return 0; }
};

template <>
struct Record<tuned::VectorsArguments> {
  using Arguments = tuned::VectorsArguments;
  static constexpr const char* kName = "tuned_vectors";
  static constexpr int kThreads = tuned::kVectorColumns * chol::kLanes;
  static constexpr Target kTarget = Target::kAmpere;

  static Bindings bindings(Arguments& p) { return {{&p.l, &p.b}, {p.x.buffer, p.scratch}}; }
  static Grid grid(const Arguments& p) {
    return {p.batch.count * p.groups * p.passes, 1, tuned::kMostSharedBytes};
  }
  static int64_t multiply_adds(const Arguments& p) {
    return p.batch.count * p.x.cols * lower_tiles(p.l, tuned::kVectorRows) * tuned::kVectorRows *
           tuned::kVectorRows;
  }
};

template <int Rows>
struct Record<tuned::Packed<Rows>> {
  using Arguments = tuned::PackedArguments;
  static constexpr const char* kName = Rows == 128 ? "tuned_packed_128" : "tuned_packed_160";
  static constexpr int kThreads = Rows;
  static constexpr Target kTarget = Target::kAmpere;

  static Bindings bindings(Arguments& p) {
    return {{&p.a, &p.factoring.slack.entry}, {p.l.buffer, p.factoring.info}};
  }
  static Grid grid(const Arguments& p) {
    const int steps = static_cast<int>(pieces(p.l.rows, tuned::kStep));
    return {p.batch.count, 1, 4 * (tuned::kPackedExtraFloats + tuned::packed_offset(steps))};
  }
  static int64_t multiply_adds(const Arguments& p) {
    int64_t total = 0;
    for (int left = 0; left < p.l.rows; left += tuned::kStep) {
      total += pieces(p.l.rows - left, chol::kLanes) * chol::kLanes * (left + 14) * tuned::kStep;
    }
    return p.batch.count * total;
  }
};

template <Target For>
struct Record<tuned::FactorPanel<For>> {
  using Arguments = tuned::FactorPanelArguments;
  static constexpr const char* kName =
      For == Target::kHopper ? "hopper_factor_panel" : "ampere_factor_panel";
  static constexpr int kThreads = tuned::kPanelThreads;
  static constexpr Target kTarget = For;

  static Bindings bindings(Arguments& p) {
    return {{&p.a, &p.factoring.slack.entry}, {p.l.buffer, p.factoring.info, p.scratch}};
  }
  static Grid grid(const Arguments& p) {
    const int64_t cols = p.last - p.first;
    const int64_t beneath = (p.tiles - p.first) * cols - cols * (cols + 1) / 2;
    return {p.batch.count * (1 + beneath), 1, p.shared_bytes};
  }
  static int64_t multiply_adds(const Arguments& p) {
    int64_t half_cubes = 0;
    for (int col = p.first; col < p.last; ++col) {
      half_cubes += int64_t{p.tiles - col} * (2 * (col - p.first) + 1);
    }
    return p.batch.count * half_cubes * (tuned::kTileCube / 2);
  }
};

template <Target For>
struct Record<tuned::SolvePanel<For>> {
  using Arguments = tuned::SolvePanelArguments;
  static constexpr const char* kName =
      For == Target::kHopper ? "hopper_solve_panel" : "ampere_solve_panel";
  static constexpr int kThreads = tuned::kPanelThreads;
  static constexpr Target kTarget = For;

  static Bindings bindings(Arguments& p) { return {{&p.l, &p.b}, {p.x.buffer, p.scratch}}; }
  static Grid grid(const Arguments& p) {
    return {p.batch.count * p.x_slabs.rows * p.tiles, 1, tuned::kSolvePanelBytes};
  }
  static int64_t multiply_adds(const Arguments& p) {
    int64_t half_cubes = 0;
    for (int row = 0; row < p.x_slabs.rows; ++row) {
      const int64_t zeros = span(p.x, int64_t{row} * chol::kTile, 1).first / chol::kTile;
      half_cubes += (p.tiles - zeros) * (p.tiles - zeros) + zeros;
    }
    return p.batch.count * half_cubes * (tuned::kTileCube / 2);
  }
};

template <Target For>
struct Record<tuned::SlabProduct<For>> {
  using Arguments = tuned::ProductArguments;
  static constexpr const char* kName = For == Target::kHopper ? "hopper_product" : "ampere_product";
  static constexpr int kThreads = tuned::kProductShape<For>.threads;
  static constexpr Target kTarget = For;
  static constexpr tuned::ProductShape kShape = tuned::kProductShape<For>;

  static Bindings bindings(Arguments& p) {
    return {{&p.a, &p.b, &p.s, &p.info}, {p.c.buffer, p.scratch}};
  }
  static Grid grid(const Arguments& p) {
    return {std::min<int64_t>(p.batch.count * p.tasks, p.clusters) * kShape.cluster, 1,
            kShape.shared_bytes};
  }
  static int64_t multiply_adds(const Arguments& p) {
    int64_t steps = 0;
    for (int64_t top = 0; top < p.c.rows; top += kShape.rows()) {
      const auto [a_first, a_last] = span(p.a, top, kShape.rows());
      const int64_t right = p.lower_tiles_only ? std::min<int64_t>(top + kShape.rows(), p.c.cols)
                                               : span(p.c, top, kShape.rows()).second;
      for (int64_t left = 0; left < right; left += kShape.cols) {
        const auto [b_first, b_last] = span(p.b, left, kShape.cols);
        const int64_t first = std::max(a_first, b_first) / chol::kTile;
        const int64_t last = pieces(std::min(a_last, b_last), chol::kTile);
        steps += std::max<int64_t>(
            0, std::min<int64_t>(last, p.last) - std::max<int64_t>(first, p.first));
      }
    }
    return p.batch.count * steps * kShape.rows() * kShape.cols * chol::kTile;
  }
};

}  // namespace mlx_cholesky::plan
