// Shifted CholeskyQR3 (Fukaya and others, 2020), whose work is all in products and solves. A pass
// factors the rows' Gram matrix, and solves with that factor. If the Gram matrix is shifted, so
// that it cannot fail, the pass divides the condition number by about the root of the shift.
#include "primitives/qr.h"

#include <cmath>

#include "graph/closed_form.h"
#include "graph/once.h"
#include "graph/unused.h"
#include "metal/common/rules.h"
#include "primitives/columns.h"

namespace mlx_cholesky {
namespace {

// A shift is this many times what rounding may take off an eigenvalue of a Gram matrix.
constexpr double kShiftMargin = 8;

// A ridge of the square of so many epsilons of each row's norm changes the rows by no more than
// rounding does, and yet lets the passes succeed on dependent rows.
constexpr double kFloor = 4;

// Its reciprocal is a normal number too.
double largest_unit(const mx::array& x) {
  return x.dtype() == mx::float64 ? 0x1p1000 : 0x1p120;
}

Operand lower(const mx::array& l) {
  return {l, Triangle::kLower};
}

mx::array identity_for(const mx::array& rows, mx::Stream s) {
  return diagonal_matrix(spread(mx::array(1.0, rows.dtype()), row_numbers(rows, s), s), s);
}

// Without a ridge, it takes the floor if `has_floor`.
Qr three_passes(const mx::array& rows, const std::optional<mx::array>& ridge, bool has_floor,
                mx::Stream s) {
  const double epsilon = epsilon_of(rows);
  const auto identity = identity_for(rows, s);
  const auto shift_for = [&](int n) {
    return scaled(identity, kShiftMargin * chol::pivot_slack(n, epsilon), s);
  };
  auto units = row_sizes(rows, s);
  std::optional<mx::array> extra;  // the ridge's columns
  if (ridge) extra = once(mx::sqrt, *ridge, s);
  units = extra ? once(mx::add, units, *extra, s) : units;
  units = once(mx::maximum, units, 1 / largest_unit(rows), s);
  if (extra) extra = once(mx::multiply, identity, once(mx::divide, *extra, units, s), s);

  auto q = once(mx::divide, rows, units, s);
  std::optional<Operand> whole, last;
  for (int pass = 0; pass < 3; ++pass) {
    if (last) q = solve(*last, q, s);
    if (last && extra) extra = solve(*last, *extra, s);
    auto gram = multiply({q}, {transposed(q, s)}, Triangle::kLower, s);
    if (pass == 0 && has_floor) {
      const auto norms = once(mx::add, once(mx::sqrt, diagonal(gram, s), s), epsilon, s);
      extra = once(mx::multiply, scaled(identity, kFloor * epsilon, s), norms, s);
    }
    if (extra) {
      gram = add_product(gram, 1, lower(*extra), transposed(lower(*extra), s), Triangle::kLower, s);
    }
    // The first Gram matrix has a norm of up to n times its diagonal, and the second of one.
    if (pass == 0)
      gram = once(mx::add, gram, once(mx::multiply, gram, shift_for(rows.shape(-2)), s), s);
    if (pass == 1) gram = once(mx::add, gram, shift_for(1), s);
    last = lower(factor(gram, /*with_info=*/false, s)[0]);
    whole = whole ? lower(multiply(*whole, *last, Triangle::kLower, s)) : last;
  }
  return {units, whole->values, invert(last->values, s), q};
}

// Q^T if `kGivesQ`, and else D L. The inputs are the rows, their units D, L, Q^T and the value.
//
// With X = L^-1 D^-1 dA^T and H = lower_half(X Q + Q^T X^T), dL = L H and dQ^T = X - H Q^T.
template <bool kGivesQ>
class QrPart : public ClosedForm<QrPart<kGivesQ>, 1> {
 public:
  using ClosedForm<QrPart, 1>::ClosedForm;
  using BasePrimitive::stream;

  const char* name() const override { return kGivesQ ? "QrBasis" : "QrTriangle"; }

  static mx::array of(const Arrays& in, mx::Stream s) {
    const auto value = kGivesQ ? in[3] : dense(lower(once(mx::multiply, in[2], in[1], s)), s);
    return QrPart::attach({in[0], in[1], in[2], in[3], value}, s);
  }

 private:
  Operand unitless_l(const Arrays& primals) const {
    return lower(combine(mx::divide, QrPart<false>::of(primals, stream()), primals[1], stream()));
  }

  mx::array push_forward(const Arrays& primals, const Arrays& outputs,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    const Operand l = unitless_l(primals), qt{QrPart<true>::of(primals, s)};
    const auto x = solve(l, combine(mx::divide, *tangents[0], primals[1], s), s);
    const Operand h =
        lower_half(plus_transpose(multiply({x}, transposed(qt, s), Triangle::kFull, s), s), s);
    return kGivesQ ? add_product(x, -1, h, qt, Triangle::kFull, s)
                   : multiply(lower(outputs[0]), h, Triangle::kLower, s);
  }

  // X' = Q'^T + P Q^T, where P is the lower triangle of (D L)^T (D L)' - Q'^T Q, mirrored.
  Derivatives pull_back(const Arrays& primals, const Arrays& outputs, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    const mx::Stream s = stream();
    const Operand lt = transposed(unitless_l(primals), s);
    const Operand qt{QrPart<true>::of(primals, s)};
    const Operand p{kGivesQ ? multiply({cotangent}, transposed(qt, s), Triangle::kMirrored, s)
                            : multiply(transposed(lower(outputs[0]), s), lower(cotangent),
                                       Triangle::kMirrored, s)};
    const auto x = kGivesQ ? add_product(cotangent, -1, p, qt, Triangle::kFull, s)
                           : multiply(p, qt, Triangle::kFull, s);
    const auto each = combine(mx::divide, solve(lt, x, s), primals[1], s);
    return {share_of(is_used(cotangent, s), each, s)};
  }
};

}  // namespace

mx::array row_sizes(const mx::array& x, mx::Stream s) {
  return once(mx::minimum, row_sums(once(mx::abs, x, s), s), largest_unit(x), s);
}

Qr factor_rows(const mx::array& rows, const std::optional<mx::array>& ridge, mx::Stream s) {
  const auto values = mx::stop_gradient(rows, s);
  const bool is_shared = ridge && ridge->size() > 1;
  Qr qr = three_passes(values, is_shared ? std::nullopt : ridge, is_shared, s);
  if (is_shared) {
    // The rows have the Gram matrix of their triangle, which is all that each ridge then meets.
    const Qr each = three_passes(once(mx::multiply, qr.l, qr.units, s), ridge, false, s);
    const auto basis = multiply(lower(each.finish), {each.rough}, Triangle::kFull, s);
    qr = {each.units, each.l, multiply({basis}, lower(qr.finish), Triangle::kFull, s), qr.rough};
  }
  const auto failure = nan_if_dependent(qr.l, s);
  return {qr.units, once(mx::add, qr.l, failure, s), once(mx::add, qr.finish, failure, s),
          qr.rough};
}

std::pair<mx::array, mx::array> thin_qr(const mx::array& a, mx::Stream s) {
  const auto rows = transposed(a, s);
  const Qr qr = factor_rows(rows, std::nullopt, s);
  // Near dependence, three passes leave Q some dozens of roundings from orthonormal. So a fourth
  // follows, whose factor is I + H to first order.
  const auto q = multiply(lower(qr.finish), {qr.rough}, Triangle::kFull, s);
  const auto identity = identity_for(rows, s);
  const auto excess = add_product(identity, -1, {q}, {transposed(q, s)}, Triangle::kLower, s);
  const auto weights = mx::subtract(scaled(identity, 0.5, s), mx::array(1.0, a.dtype()), s);
  const Operand h = lower(once(mx::multiply, excess, weights, s));
  const Arrays parts{rows, qr.units, add_product(qr.l, 1, lower(qr.l), h, Triangle::kLower, s),
                     add_product(q, -1, h, {q}, Triangle::kFull, s)};
  return {transposed(QrPart<true>::of(parts, s), s), transposed(QrPart<false>::of(parts, s), s)};
}

}  // namespace mlx_cholesky
