#include "primitives/columns.h"

#include <limits>

#include "graph/masks.h"
#include "graph/once.h"

namespace mlx_cholesky {
namespace {

// Reflections move a row by a few epsilons of its size. A row that is within so many of the span of
// those above it may as well lie in it.
constexpr double kDependentWithin = 16;

Operand unless_singular(const mx::array& r, const mx::array& tested, mx::Stream s) {
  return {combine(mx::add, r, nan_if_dependent(tested, s), s), Triangle::kLower};
}

// Zero, with a derivative in `x` that is not finite where `flag` holds.
mx::array without_derivative(const mx::array& flag, const mx::array& x, mx::Stream s) {
  const auto total = sum_along(sum_along(x, -1, s), -2, s);
  const auto zero = keep(flag, mx::subtract(total, mx::stop_gradient(total, s), s), s);
  return keep(flag, mx::sqrt(zero, s), s);
}

// The position of each column, once the filled ones have been moved to the front.
mx::array positions(const mx::array& filled, mx::Stream s) {
  const auto rows = row_numbers(filled, s);
  return mx::where(filled, rows, mx::add(rows, mx::array(1 << 30), s), s);
}

}  // namespace

// With rows of unit size, the entries of the inverse are at most the reciprocal of each row's
// distance from the span of the others. Those that are too large are made to overflow.
mx::array nan_if_dependent(const mx::array& l, mx::Stream s) {
  const double largest = l.dtype() == mx::float64 ? std::numeric_limits<double>::max()
                                                  : std::numeric_limits<float>::max();
  const auto inverse = invert(once(mx::divide, l, row_sums(once(mx::abs, l, s), s), s), s);
  const auto large = once(mx::multiply, inverse, kDependentWithin * epsilon_of(l) * largest, s);
  const auto zeros = row_sums(once(mx::subtract, large, large, s), s);
  return mx::stop_gradient(row_sums(transposed(zeros, s), s), s);
}

Operand Columns::half(const mx::array& x, mx::Stream s) const {
  if (!filled) return lower_half(x, s);
  const auto rows = positions(*filled, s);
  const auto is_lower = combine(mx::greater_equal, rows, transposed(rows, s), s);
  return {keep(is_lower, lower_half(x, s).values, s)};
}

mx::array Columns::varies(mx::Stream s) const {
  const auto rows = positions(*filled, s);
  const auto is_lower = combine(mx::greater_equal, rows, transposed(rows, s), s);
  return combine(mx::logical_and, is_lower, transposed(*filled, s), s);
}

Columns all_columns(const mx::array& r, mx::Stream s) {
  return {unless_singular(r, mx::stop_gradient(r, s), s)};
}

Columns filled_columns(const mx::array& r, const mx::array& v, mx::Stream s) {
  const auto values = mx::stop_gradient(r, s);
  const auto flag = [&](const mx::array& x) { return mx::astype(x, r.dtype(), s); };
  // V fills at most as many columns as it has. Later ones hold only its rounding errors.
  const auto not_zero = transposed(any_along(values, -2, s), s);
  const auto rows = row_numbers(values, s);
  const auto earlier = flag(combine(mx::greater, rows, transposed(rows, s), s));
  const auto width =
      mx::number_of_elements(mx::stop_gradient(v, s), {static_cast<int>(v.ndim()) - 1},
                             /*inverted=*/false, r.dtype(), s);
  const auto has_room =
      mx::less(multiply({earlier}, {flag(not_zero)}, Triangle::kFull, s), width, s);
  const auto filled = mx::logical_and(not_zero, has_room, s);

  const auto ones = diagonal_matrix(flag(mx::logical_not(filled, s)), s);
  const auto kept = keep(transposed(filled, s), r, s);
  const auto tested = mx::add(keep(filled, mx::stop_gradient(kept, s), s), ones, s);
  // A change of V can fill a column that has room, and R then has no second derivative.
  const auto may_grow = any_along(mx::greater(has_room, not_zero, s), -2, s);
  const auto regular =
      combine(mx::add, mx::add(kept, ones, s), without_derivative(may_grow, v, s), s);
  return {unless_singular(regular, tested, s), filled};
}

}  // namespace mlx_cholesky
