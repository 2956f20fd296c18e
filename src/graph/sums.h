// Sums and broadcasts, each the other's gradient. Unlike MLX's, these sums stay accurate over
// millions of terms, and in a shapeless trace neither they nor their derivatives record a size.
#pragma once

#include "graph/shapes.h"

namespace mlx_cholesky {

// Sums matrices along a negative `axis`, which stays, with length one.
mx::array sum_along(const mx::array& x, int axis, mx::Stream s);

// The same along the last axis, by a product. So the sums of a broadcast view are such a view.
mx::array row_sums(const mx::array& x, mx::Stream s);

// Whether any entry along a negative `axis` is other than zero. The axis stays.
mx::array any_along(const mx::array& x, int axis, mx::Stream s);

// Sums `x` over the axes along which an array of this shape would be broadcast to it.
mx::array sum_to(const mx::array& x, const mx::Shape& shape, mx::Stream s);

inline mx::array sum_like(const mx::array& x, const mx::array& primal, mx::Stream s) {
  return sum_to(x, primal.shape(), s);
}

// `x` broadcast against `other`, of which only the shape counts.
mx::array spread(const mx::array& x, const mx::array& other, mx::Stream s);

// One of MLX's elementwise operations, on arrays that may differ in shape. Without shapes, a fused
// kernel would broadcast an axis of length zero against one of length one, and get one.
using Elementwise = mx::array (*)(const mx::array&, const mx::array&, mx::StreamOrDevice);
mx::array combine(Elementwise op, const mx::array& a, const mx::array& b, mx::Stream s);

}  // namespace mlx_cholesky
