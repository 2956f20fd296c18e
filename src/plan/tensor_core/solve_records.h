// The records of the tensor-core kernels for a solve.
#pragma once

#include "plan/tensor_core/product_records.h"

namespace mlx_cholesky::plan {

template <>
inline constexpr Variant kVariants<tensor_core::VectorsArguments>[] = {
    {"tensor_core_vectors", tensor_core::kVectorColumns * kLanes, {}, Target::kAmpere}};

template <>
struct Record<tensor_core::VectorsArguments> {
  static Bindings bindings(auto& p) { return {{&p.l, &p.b}, {p.x.buffer, p.scratch}}; }
  static Grid grid(const auto& p) {
    return {p.batch.count * p.groups * p.passes, 1, tensor_core::kMostSharedBytes};
  }
  static int64_t multiply_adds(const auto& p) {
    return p.batch.count * p.x.cols * lower_tiles(p.l, tensor_core::kVectorRows) *
           tensor_core::kVectorRows * tensor_core::kVectorRows;
  }
};

template <>
inline constexpr Variant kVariants<tensor_core::SolvePanelArguments>[] = {
    {"ampere_solve_panel", tensor_core::kPanelThreads, {int(Target::kAmpere)}, Target::kAmpere},
    {"hopper_solve_panel", tensor_core::kPanelThreads, {int(Target::kHopper)}, Target::kHopper}};

template <>
struct Record<tensor_core::SolvePanelArguments> {
  static Choices variant(const auto& p) { return {int(p.target)}; }
  static Bindings bindings(auto& p) { return {{&p.l, &p.b}, {p.x.buffer, p.scratch}}; }
  static Grid grid(const auto& p) {
    return {p.batch.count * p.x_splits.rows * p.tiles, 1, tensor_core::kSolvePanelBytes};
  }
  static int64_t multiply_adds(const auto& p) {
    int64_t half_cubes = 0;
    for (int row = 0; row < p.x_splits.rows; ++row) {
      const int64_t zeros = span(p.x, int64_t{row} * chol::kTile, 1).first / chol::kTile;
      half_cubes += (p.tiles - zeros) * (p.tiles - zeros) + zeros;
    }
    return p.batch.count * half_cubes * (kTileCube / 2);
  }
};

}  // namespace mlx_cholesky::plan
