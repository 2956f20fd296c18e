// Stacks of matrices: the shapes of results, which refuse operands that do not fit, and views.
#pragma once

#include <sstream>
#include <stdexcept>
#include <vector>

#include "common/triangle.h"
#include "mlx/ops.h"
#include "mlx/utils.h"

namespace mlx_cholesky {

namespace mx = mlx::core;

using Arrays = std::vector<mx::array>;

// A stack of matrices, and the triangle of each that counts. The rest may hold NaN.
struct Operand {
  mx::array values;
  Triangle triangle = Triangle::kFull;
};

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

inline int rank(const mx::array& x) {
  return static_cast<int>(x.ndim());
}

mx::Shape batch_shape(const mx::array& x);

// Matrices of this size, over the batch to which all of `operands` broadcast.
mx::Shape stack_shape(const Arrays& operands, int rows, int columns);

// Of a square `a`.
mx::Shape square_shape(const mx::array& a);

// Of A B.
mx::Shape product_shape(const mx::array& a, const mx::array& b);

// Refuses `a` and `b` unless they `fit`.
void check_fit(bool fit, const mx::array& a, const mx::array& b);

// `x` with `count` new axes of length one at `position`, and without them. MLX's vmap gives wrong
// values for an expand_dims of several axes, which is also the gradient of such a squeeze. So these
// take one axis at a time.
mx::array with_axes(mx::array x, int position, int count, mx::Stream s);
mx::array without_axes(mx::array x, int position, int count, mx::Stream s);

inline mx::array one_entry(double value, mx::Dtype dtype) {
  return mx::array({value}, mx::Shape{1, 1}, dtype);
}

inline double epsilon_of(const mx::array& x) {
  return x.dtype() == mx::float64 ? 0x1p-52 : 0x1p-23;
}

// Each entry of `x` as a matrix of its own, and back.
mx::array as_matrices(const mx::array& x, mx::Stream s);
mx::array as_entries(const mx::array& x, mx::Stream s);

mx::array transposed(const mx::array& x, mx::Stream s);
Operand transposed(const Operand& x, mx::Stream s);

// The rows and the columns [first, last). It records these sizes, even in a shapeless trace.
mx::array part(const mx::array& x, std::pair<int, int> rows, std::pair<int, int> columns,
               mx::Stream s);

// Whether mx::compile is tracing without shapes, so that no size may be recorded. `any` is any
// array.
bool is_shapeless(const mx::array& any, mx::Stream s);

}  // namespace mlx_cholesky
