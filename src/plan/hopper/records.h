// The records of Hopper's kernels. Their multiply-adds count each split product once.
#pragma once

#include <algorithm>

#include "plan/hopper/arguments.h"
#include "plan/record.h"
#include "plan/views.h"

namespace mlx_cholesky::plan {

namespace hopper {

// Variants of a kernel need argument types of their own.
template <int Resident>  // thread blocks on a multiprocessor
struct Panel : PanelArguments {};

enum class Halves { kFp16, kTf32 };

template <Halves>
struct SlabProduct : ProductArguments {};

}  // namespace hopper

template <>
struct Record<hopper::PrepareArguments> {
  using Arguments = hopper::PrepareArguments;
  static constexpr const char* kName = "hopper_prepare";
  static constexpr int kThreads = hopper::kWideTile;
  static constexpr Target kTarget = Target::kHopper;

  static Bindings bindings(Arguments& p) { return {{&p.a}, {p.scratch}}; }
  static Grid grid(const Arguments& p) {
    return {p.batch.count * p.layout.padded_rows / kThreads, 1};
  }
  static int64_t multiply_adds(const Arguments&) { return 0; }
};

template <int Resident>
struct Record<hopper::Panel<Resident>> {
  using Arguments = hopper::PanelArguments;
  static constexpr const char* kName = Resident == 2 ? "hopper_panel_2" : "hopper_panel_3";
  static constexpr int kThreads = chol::kTileThreads;
  static constexpr Target kTarget = Target::kHopper;

  static Bindings bindings(Arguments& p) {
    return {{&p.a, &p.factoring.last_entry}, {p.l.buffer, p.factoring.info, p.scratch}};
  }
  // Asking for spare shared memory keeps a third thread block out.
  static Grid grid(const Arguments& p) {
    const int64_t cols = p.last - p.first;
    const int64_t tiles = (p.tiles - p.first) * cols - cols * (cols - 1) / 2;
    return {p.batch.count * tiles, 1, (hopper::kPanelBytes + hopper::kSwizzleBytes) * 3 / Resident};
  }
  static int64_t multiply_adds(const Arguments& p) {
    int64_t half_cubes = 0;
    for (int col = p.first; col < p.last; ++col) {
      half_cubes += int64_t{p.tiles - col} * (2 * (col - p.first) + 1);
    }
    return p.batch.count * half_cubes * (chol::kTile * chol::kTile * chol::kTile / 2);
  }
};

template <hopper::Halves Format>
struct Record<hopper::SlabProduct<Format>> {
  using Arguments = hopper::ProductArguments;
  static constexpr const char* kName =
      Format == hopper::Halves::kFp16 ? "hopper_product_fp16" : "hopper_product_tf32";
  static constexpr int kThreads = hopper::kProductThreads;
  static constexpr Target kTarget = Target::kHopper;

  static Bindings bindings(Arguments& p) { return {{&p.s, &p.info}, {p.c.buffer, p.scratch}}; }
  static Grid grid(const Arguments& p) {
    return {std::min<int64_t>(p.batch.count * p.tiles_per_matrix, p.multiprocessors), 1,
            hopper::kProductStages * hopper::kStageBytes + hopper::kSwizzleBytes};
  }
  static int64_t multiply_adds(const Arguments& p) {
    const int step = hopper::kRowBytes / (Format == hopper::Halves::kFp16 ? 2 : 4);
    return p.batch.count * tiled_product_work(p.a, p.b, p.c, hopper::kWideTile, step);
  }
};

template <>
struct Record<hopper::SplitArguments> {
  using Arguments = hopper::SplitArguments;
  static constexpr const char* kName = "hopper_split";
  static constexpr int kThreads = chol::kTileThreads;
  static constexpr Target kTarget = Target::kHopper;

  static Bindings bindings(Arguments& p) { return {{&p.a, &p.b}, {p.scratch}}; }
  static Grid grid(const Arguments& p) { return {p.a_tiles + p.b_tiles, 1}; }
  static int64_t multiply_adds(const Arguments&) { return 0; }
};

}  // namespace mlx_cholesky::plan
