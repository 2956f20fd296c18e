// The records of the tensor-core kernels for a product. Multiply-adds count the three products of
// halves as one. A kernel that both targets use belongs to `ampere`, the lesser.
#pragma once

#include "plan/portable/records.h"
#include "plan/tensor_core/arguments.h"

namespace mlx_cholesky::plan {

inline constexpr int64_t kTileCube = kTileArea * kTile;

template <>
inline constexpr Variant kVariants<tensor_core::SplitArguments>[] = {
    {"tensor_core_split", kTileThreads, {}, Target::kAmpere}};

template <>
struct Record<tensor_core::SplitArguments> {
  static Bindings bindings(auto& p) { return {{&p.a, &p.b}, {p.scratch}}; }
  static Grid grid(const auto& p) {
    return {std::max<int64_t>(p.a_count + p.b_count, ceil_div(p.flags, 8 * kTileThreads)), 1,
            tensor_core::kTileBytes};
  }
};

template <>
inline constexpr Variant kVariants<tensor_core::ProductArguments>[] = {
    {"ampere_product",
     tensor_core::product_shape(Target::kAmpere).threads,
     {int(Target::kAmpere)},
     Target::kAmpere},
    {"hopper_product",
     tensor_core::product_shape(Target::kHopper).threads,
     {int(Target::kHopper)},
     Target::kHopper}};

template <>
struct Record<tensor_core::ProductArguments> {
  static Choices variant(const auto& p) { return {int(p.target)}; }
  static Bindings bindings(auto& p) {
    return {{&p.a, &p.b, &p.s, &p.info}, {p.c.buffer, p.scratch}};
  }
  static Grid grid(const auto& p) {
    const auto shape = tensor_core::product_shape(p.target);
    return {std::min<int64_t>(p.batch.count * p.tasks, p.clusters) * shape.cluster, 1,
            shape.shared_bytes};
  }
  static int64_t multiply_adds(const auto& p) {
    const auto shape = tensor_core::product_shape(p.target);
    int64_t steps = 0;
    for (int64_t top = 0; top < p.c.rows; top += shape.rows()) {
      const auto [a_first, a_last] = span(p.a, top, shape.rows());
      const int64_t right = p.lower_tiles_only ? std::min<int64_t>(top + shape.rows(), p.c.cols)
                                               : span(p.c, top, shape.rows()).second;
      for (int64_t left = 0; left < right; left += shape.cols) {
        const auto [b_first, b_last] = span(p.b, left, shape.cols);
        const int64_t first = std::max(a_first, b_first) / chol::kTile;
        const int64_t last = ceil_div(std::min(a_last, b_last), chol::kTile);
        steps += std::max<int64_t>(
            0, std::min<int64_t>(last, p.last) - std::max<int64_t>(first, p.first));
      }
    }
    return p.batch.count * steps * shape.rows() * shape.cols * chol::kTile;
  }
};

template <>
inline constexpr Variant kVariants<tensor_core::PartialsArguments>[] = {
    {"ampere_partials", kTileThreads, {int(Target::kAmpere)}, Target::kAmpere},
    {"hopper_partials", kTileThreads, {int(Target::kHopper)}, Target::kHopper}};

template <>
struct Record<tensor_core::PartialsArguments> {
  static Choices variant(const auto& p) { return {int(p.target)}; }
  static Bindings bindings(auto& p) { return {{&p.a, &p.b}, {p.partials.buffer}}; }
  static Grid grid(const auto& p) {
    const int64_t tiles = ceil_div(p.partials.rows, kTile) * ceil_div(p.partials.cols, kTile);
    return {p.batch.count * tiles * ceil_div(p.a.cols, p.depth), 1, 2 * tensor_core::kHalvesBytes};
  }
  static int64_t multiply_adds(const auto& p) {
    return p.batch.count * tiled_product_work(p.a, p.b, p.partials, kTile, kTile);
  }
};

}  // namespace mlx_cholesky::plan
