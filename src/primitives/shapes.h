// The shapes of the primitives' results. Each function refuses operands that do not fit.
#pragma once

#include <sstream>
#include <stdexcept>

#include "mlx/utils.h"
#include "primitives/primitives.h"

namespace mlx_cholesky {

template <typename... Pieces>
[[noreturn]] void refuse_operands(const Pieces&... pieces) {
  using mx::operator<<;
  std::ostringstream message;
  message << "[mlx_cholesky] ";
  (message << ... << pieces);
  throw std::invalid_argument(message.str());
}

// Throws for a result that no machine holds. Modest views can broadcast to a size in bytes that
// wraps around, and would then be allocated.
void check_size(const mx::Shape& shape);

mx::Shape batch_shape(const mx::array& x);

// Matrices of this size, over the batch to which all of `operands` broadcast.
mx::Shape stack_shape(const Arrays& operands, int rows, int columns);

// Of a square `a`.
mx::Shape square_shape(const mx::array& a);

// Of A B.
mx::Shape product_shape(const mx::array& a, const mx::array& b);

// Refuses `a` and `b` unless they `fit`.
void check_fit(bool fit, const mx::array& a, const mx::array& b);

// `x` with new axes of length one, which are numbered in ascending order as in the result. MLX's
// vmap gives wrong values for an expand_dims of several axes, so this adds one at a time.
mx::array with_axes(mx::array x, const std::vector<int>& axes, mx::Stream s);

// Each entry of `x` as a matrix of its own.
mx::array as_matrices(const mx::array& x, mx::Stream s);

// Whether mx::compile is tracing without shapes, so that no size may be recorded. `any` is any
// array.
bool is_shapeless(const mx::array& any, mx::Stream s);

}  // namespace mlx_cholesky
