// The records of the tensor-core kernels for a factor.
#pragma once

#include "plan/tensor_core/product_records.h"

namespace mlx_cholesky::plan {

template <>
inline constexpr Variant kVariants<tensor_core::PivotsArguments>[] = {
    {"tensor_core_pivots", chol::kTileThreads, {}, Target::kAmpere}};

template <>
struct Record<tensor_core::PivotsArguments> {
  static Bindings bindings(auto& p) { return {{&p.a}, {p.scratch}}; }
  static Grid grid(const auto& p) { return {p.batch.count * p.tiles, 1}; }
};

template <>
inline constexpr Variant kVariants<tensor_core::PackedArguments>[] = {
    {"tensor_core_packed_128", 128, {1}, Target::kAmpere},
    {"tensor_core_packed_160", 160, {2}, Target::kAmpere}};

template <>
struct Record<tensor_core::PackedArguments> {
  static Choices variant(const auto& p) { return {p.l.rows <= 128 ? 1 : 2}; }
  static Bindings bindings(auto& p) {
    return {{&p.a, &p.factoring.slack.entry}, {p.l.buffer, p.factoring.info}};
  }
  static Grid grid(const auto& p) {
    const int steps = static_cast<int>(ceil_div(p.l.rows, tensor_core::kStep));
    return {p.batch.count, 1,
            4 * (tensor_core::kPackedExtraFloats + tensor_core::packed_offset(steps))};
  }
  static int64_t multiply_adds(const auto& p) {
    int64_t total = 0;
    for (int left = 0; left < p.l.rows; left += tensor_core::kStep) {
      total +=
          ceil_div(p.l.rows - left, chol::kLanes) * chol::kLanes * (left + 14) * tensor_core::kStep;
    }
    return p.batch.count * total;
  }
};

template <>
inline constexpr Variant kVariants<tensor_core::FactorPanelArguments>[] = {
    {"ampere_factor_panel", tensor_core::kPanelThreads, {int(Target::kAmpere)}, Target::kAmpere},
    {"hopper_factor_panel", tensor_core::kPanelThreads, {int(Target::kHopper)}, Target::kHopper}};

template <>
struct Record<tensor_core::FactorPanelArguments> {
  static Choices variant(const auto& p) { return {int(p.target)}; }
  static Bindings bindings(auto& p) {
    return {{&p.a, &p.factoring.slack.entry}, {p.l.buffer, p.factoring.info, p.scratch}};
  }
  static Grid grid(const auto& p) {
    const int64_t cols = p.last - p.first;
    const int64_t beneath = (p.tiles - p.first) * cols - cols * (cols + 1) / 2;
    return {p.batch.count * (1 + beneath), 1, p.shared_bytes};
  }
  static int64_t multiply_adds(const auto& p) {
    int64_t half_cubes = 0;
    for (int col = p.first; col < p.last; ++col) {
      half_cubes += int64_t{p.tiles - col} * (2 * (col - p.first) + 1);
    }
    return p.batch.count * half_cubes * (kTileCube / 2);
  }
};

}  // namespace mlx_cholesky::plan
