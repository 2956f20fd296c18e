#include "graph/shapes.h"

#include <functional>
#include <numeric>

namespace mlx_cholesky {

void check_size(const mx::Shape& shape) {
  constexpr double kMostEntries = 0x1p46;  // in float32, all that 48 bits can address
  if (std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>()) >= kMostEntries) {
    std::ostringstream message;
    message << "[mlx_cholesky] Unable to allocate a result with shape " << shape << ".";
    throw std::runtime_error(message.str());
  }
}

mx::Shape batch_shape(const mx::array& x) {
  return {x.shape().begin(), x.shape().end() - 2};
}

mx::Shape stack_shape(const Arrays& operands, int rows, int columns) {
  mx::Shape shape;
  for (const mx::array& x : operands) shape = mx::broadcast_shapes(shape, batch_shape(x));
  shape.push_back(rows);
  shape.push_back(columns);
  return shape;
}

mx::Shape square_shape(const mx::array& a) {
  if (a.shape(-1) != a.shape(-2)) {
    refuse_operands("Expected square matrices. Received array with shape ", a.shape(), ".");
  }
  return a.shape();
}

mx::Shape product_shape(const mx::array& a, const mx::array& b) {
  check_fit(a.shape(-1) == b.shape(-2), a, b);
  return stack_shape({a, b}, a.shape(-2), b.shape(-1));
}

void check_fit(bool fit, const mx::array& a, const mx::array& b) {
  if (!fit) {
    refuse_operands("Matrices with shapes ", a.shape(), " and ", b.shape(),
                    " do not fit together.");
  }
}

mx::array with_axes(mx::array x, int position, int count, mx::Stream s) {
  for (; count > 0; --count) x = mx::expand_dims(x, position, s);
  return x;
}

mx::array without_axes(mx::array x, int position, int count, mx::Stream s) {
  for (; count > 0; --count) x = mx::squeeze(x, position, s);
  return x;
}

mx::array as_matrices(const mx::array& x, mx::Stream s) {
  return with_axes(x, -1, 2, s);
}

mx::array as_entries(const mx::array& x, mx::Stream s) {
  return without_axes(x, -1, 2, s);
}

mx::array transposed(const mx::array& x, mx::Stream s) {
  return mx::swapaxes(x, -1, -2, s);
}

Operand transposed(const Operand& x, mx::Stream s) {
  const Triangle opposite = x.triangle == Triangle::kLower ? Triangle::kUpper : Triangle::kLower;
  return {transposed(x.values, s), x.triangle == Triangle::kFull ? Triangle::kFull : opposite};
}

mx::array part(const mx::array& x, std::pair<int, int> rows, std::pair<int, int> columns,
               mx::Stream s) {
  mx::Shape start(x.ndim(), 0), stop = x.shape();
  std::tie(start.end()[-2], stop.end()[-2]) = rows;
  std::tie(start.end()[-1], stop.end()[-1]) = columns;
  return mx::slice(x, std::move(start), std::move(stop), s);
}

// MLX does not export the flag that says so. But only in a shapeless trace does broadcast_arrays
// add a node for arrays whose shapes are already equal.
bool is_shapeless(const mx::array& any, mx::Stream s) {
  return mx::broadcast_arrays({any, any}, s)[0].id() != any.id();
}

}  // namespace mlx_cholesky
