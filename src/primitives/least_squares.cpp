// Least squares, by shifted CholeskyQR3 (Fukaya and others, 2020) and one step of refinement. All
// its work is in products and solves, and its derivatives are in closed form.
#include <limits>

#include "graph/closed_form.h"
#include "graph/unused.h"
#include "metal/common/rules.h"
#include "primitives/columns.h"
#include "primitives/spd.h"

namespace mlx_cholesky {
namespace {

// A shift is this many times what rounding may take off an eigenvalue of a Gram matrix.
constexpr double kShiftMargin = 8;

mx::array product(const mx::array& a, const mx::array& b, mx::Stream s) {
  return multiply({a}, {b}, Triangle::kFull, s);
}

// A matrix with this entry all along its diagonal, and as many rows as `rows` has.
mx::array times_identity(const mx::array& entry, const mx::array& rows, mx::Stream s) {
  return diagonal_matrix(spread(entry, row_numbers(rows, s), s), s);
}

// The inputs are A, B, the ridge, the factor of M = A^T A + ridge I, and X.
class LeastSquares : public ClosedForm<LeastSquares, 3> {
 public:
  using ClosedForm::ClosedForm;

  const char* name() const override { return "LeastSquares"; }

 private:
  enum Input { kA, kB, kRidge, kFactor };

  // Only a second derivative depends on M's entries.
  mx::array solve_normal(const Arrays& primals, const mx::array& y) const {
    const mx::Stream s = stream();
    const auto at = transposed(primals[kA], s);
    const auto m = add_product(times_identity(primals[kRidge], at, s), 1, {at}, {primals[kA]},
                               Triangle::kMirrored, s);
    return spd_solve({m, primals[kFactor]}, y, s);
  }

  mx::array residual(const Arrays& primals, const mx::array& x) const {
    return add_product(primals[kB], -1, {primals[kA]}, {x}, Triangle::kFull, stream());
  }

  // dX = M^-1 (A^T (dB - dA X) + dA^T (B - A X) - dridge X)
  mx::array push_forward(const Arrays& primals, const Arrays& outputs,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    const mx::array& x = outputs[0];
    auto change = tangents[kB] ? *tangents[kB] : mx::zeros_like(primals[kB], s);
    if (tangents[kA]) change = add_product(change, -1, {*tangents[kA]}, {x}, Triangle::kFull, s);
    auto y = product(transposed(primals[kA], s), change, s);
    if (tangents[kA]) {
      y = add_product(y, 1, {transposed(*tangents[kA], s)}, {residual(primals, x)}, Triangle::kFull,
                      s);
    }
    if (tangents[kRidge]) {
      y = combine(mx::subtract, y, combine(mx::multiply, *tangents[kRidge], x, s), s);
    }
    return solve_normal(primals, y);
  }

  // With U = M^-1 X', B' = A U, A' = (B - A X) U^T - A U X^T, and ridge' = -sum(U * X).
  Derivatives pull_back(const Arrays& primals, const Arrays& outputs, const mx::array& cotangent,
                        const std::vector<bool>& wanted) const override {
    const mx::Stream s = stream();
    const mx::array& x = outputs[0];
    const auto used = is_used(cotangent, s);
    const auto u = solve_normal(primals, cotangent), au = product(primals[kA], u, s);
    Derivatives gradients(3);
    if (wanted[kA]) {
      const auto left = mx::concatenate({residual(primals, x), mx::negative(au, s)}, -1, s);
      const auto right = transposed(mx::concatenate({u, x}, -1, s), s);
      gradients[kA] = multiply_like({left}, {right}, {primals[kA]}, used, s);
    }
    if (wanted[kB]) gradients[kB] = sum_like(share_of(used, au, s), primals[kB], s);
    if (wanted[kRidge]) {
      const auto each = sum_along(sum_along(mx::multiply(u, x, s), -2, s), -1, s);
      gradients[kRidge] = mx::negative(sum_like(share_of(used, each, s), primals[kRidge], s), s);
    }
    return gradients;
  }
};

// Returns the factor of A^T A, and X.
std::pair<mx::array, mx::array> solve_by_qr(const mx::array& a, const mx::array& b, mx::Stream s) {
  const double epsilon = a.dtype() == mx::float64 ? std::numeric_limits<double>::epsilon()
                                                  : std::numeric_limits<float>::epsilon();
  const auto lower = [](const mx::array& l) { return Operand{l, Triangle::kLower}; };
  const auto factor_of = [&](const mx::array& rows, auto shift) {
    const auto gram = multiply({rows}, {transposed(rows, s)}, Triangle::kLower, s);
    return lower(factor(shift(gram), /*with_info=*/false, s)[0]);
  };

  // Without the columns' units, no square can overflow.
  const auto units = transposed(sum_along(mx::abs(a, s), -2, s), s);
  const auto scaled_a = combine(mx::divide, a, transposed(units, s), s);

  // scaled A^T = L0 L1 Q. Each shifted pass divides the condition number by about the root of the
  // shift. The first Gram matrix has a norm of up to n times its diagonal, and the second of one.
  const Operand l0 = factor_of(transposed(scaled_a, s), [&](const mx::array& gram) {
    const double shift = kShiftMargin * chol::pivot_slack(a.shape(-1), epsilon);
    return mx::add(gram, diagonal_matrix(scaled(diagonal(gram, s), shift, s), s), s);
  });
  const auto rough = solve(l0, transposed(scaled_a, s), s);
  const Operand l1 = factor_of(rough, [&](const mx::array& gram) {
    const mx::array shift(kShiftMargin * chol::pivot_slack(1, epsilon), a.dtype());
    return combine(mx::add, gram, times_identity(shift, gram, s), s);
  });
  const auto q = solve(l1, rough, s);
  const Operand l2 = factor_of(q, std::identity());
  const auto whole =
      multiply(lower(multiply(l0, l1, Triangle::kLower, s)), l2, Triangle::kLower, s);
  const Operand l = all_columns(whole, s).regular;

  // Q is not quite orthogonal, and the second solve makes up for that.
  const auto fit = [&](const mx::array& y) {
    return solve(transposed(l, s), solve(l2, product(q, y, s), s), s);
  };
  const auto x = fit(b);
  const auto refined = mx::add(x, fit(add_product(b, -1, {scaled_a}, {x}, Triangle::kFull, s)), s);
  return {combine(mx::multiply, l.values, units, s), combine(mx::divide, refined, units, s)};
}

// [X; Y], over the batch to which both broadcast.
mx::array stacked(const mx::array& x, const mx::array& y, mx::Stream s) {
  return mx::concatenate({spread(x, any_along(y, -2, s), s), spread(y, any_along(x, -2, s), s)}, -2,
                         s);
}

}  // namespace

// A ridge is n more rows: its root times the identity under A, and zeros under B.
mx::array least_squares(const mx::array& a, const mx::array& b,
                        const std::optional<mx::array>& ridge, mx::Stream s) {
  const auto at = transposed(a, s);
  const auto zero = as_matrices(mx::array(0.0, a.dtype()), s);
  const auto [l, x] = ridge ? solve_by_qr(stacked(a, times_identity(mx::sqrt(*ridge, s), at, s), s),
                                          stacked(b, spread(zero, row_numbers(at, s), s), s), s)
                            : solve_by_qr(a, b, s);
  return LeastSquares::attach({a, b, ridge.value_or(zero), l, x}, s);
}

}  // namespace mlx_cholesky
