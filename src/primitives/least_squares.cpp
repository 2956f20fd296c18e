// Least squares of either shape, as one symmetric system on a tall matrix M:
//
//   [ I     M        ] [r]   [b]
//   [ M^T   -ridge I ] [x] = [c].
//
// For a tall A, M is A, c is zero and x is the fit. For a wide one, M is A^T, b is zero and r is
// the shortest solution. Every derivative solves this system again, with the same QR of M.
#include "graph/closed_form.h"
#include "graph/unused.h"
#include "primitives/qr.h"

namespace mlx_cholesky {
namespace {

// A block of the system's vectors: that of r and b, or that of x and c. kUnitless is x times the
// units of M's columns, which stays in range where x itself may not.
enum Block { kLong, kShort, kUnitless };

// A node's inputs begin with these, and end with its value.
enum Input { kM, kRidge, kSide, kUnits, kL, kFinish, kRough, kInputs };

mx::array product(const mx::array& a, const mx::array& b, mx::Stream s) {
  return multiply({a}, {b}, Triangle::kFull, s);
}

// The solution for a right-hand side that is zero but for the block `from`. It is computed for
// columns of size one, so that their own size does not matter.
class Solution {
 public:
  Solution(const Arrays& system, const mx::array& side, Block from, bool has_ridge, mx::Stream s);

  // These have derivatives. The second is for the right-hand side over `size()`.
  mx::array block(Block to) const;
  mx::array normalized(Block to) const { return attach(unit_side_, to, to == kLong ? r_ : x_); }

  const mx::array& size() const { return size_; }

 private:
  mx::array attach(const mx::array& side, Block to, const mx::array& value) const;

  Arrays inputs_;
  Block from_;
  bool has_ridge_;
  mx::Stream s_;
  mx::array size_{0}, unit_side_{0}, r_{0}, x_{0};  // x_ is unitless
};

class LeastSquares : public ClosedForm<LeastSquares, 3> {
 public:
  explicit LeastSquares(mx::Stream s, Block from = kLong, Block to = kLong, bool has_ridge = false)
      : ClosedForm(s), from_(from), to_(to), has_ridge_(has_ridge) {}

  const char* name() const override { return "LeastSquares"; }

 private:
  Shapes result_shapes(const Arrays& inputs) const override {
    const mx::array& m = inputs[kM];
    check_fit(inputs[kSide].shape(-2) == m.shape(from_ == kLong ? -2 : -1), m, inputs[kSide]);
    // A trace keeps its method. The wide one would lose digits on a tall matrix.
    if (from_ == kShort && to_ == kLong && m.shape(-2) < m.shape(-1)) {
      refuse_operands("This lstsq was compiled without shapes, for a matrix that was ",
                      "wide where it is now tall, or tall where it is now wide.");
    }
    return {inputs.back().shape()};
  }

  Arrays apply(const Arrays& inputs) const override {
    return {attach(inputs, stream(), from_, to_, has_ridge_)};
  }

  Solution solved(const Arrays& primals, const mx::array& side, Block from) const {
    return {primals, side, from, has_ridge_, stream()};
  }

  // The change of the right-hand side, less [dM x; dM^T r - dridge x], solved for.
  mx::array push_forward(const Arrays& primals, const Arrays&,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    const Solution z = solved(primals, primals[kSide], from_);
    const auto x = z.normalized(kUnitless);
    std::optional<mx::array> change;
    const auto add = [&](const mx::array& term) {
      change = change ? combine(mx::add, *change, term, s) : term;
    };
    if (const auto& dm = tangents[kM]) {
      const auto unitless = combine(mx::divide, *dm, transposed(primals[kUnits], s), s);
      add(solved(primals, product(unitless, x, s), kLong).block(to_));
      add(solved(primals, product(transposed(*dm, s), z.normalized(kLong), s), kShort).block(to_));
    }
    if (const auto& dridge = tangents[kRidge]) {
      const auto each = combine(mx::divide, mx::negative(*dridge, s), primals[kUnits], s);
      add(solved(primals, combine(mx::multiply, each, x, s), kShort).block(to_));
    }
    if (change) change = combine(mx::multiply, *change, mx::negative(z.size(), s), s);
    if (tangents[kSide]) add(solved(primals, *tangents[kSide], from_).block(to_));
    return *change;
  }

  // If [u; v] solves for the cotangent, it is the right-hand side's gradient. Then
  // M' = -(u x^T + r v^T), and ridge' = sum(v * x).
  Derivatives pull_back(const Arrays& primals, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>& wanted) const override {
    const mx::Stream s = stream();
    const mx::array& units = primals[kUnits];
    const auto used = is_used(cotangent, s);
    const Solution adjoint =
        solved(primals, to_ == kUnitless ? combine(mx::multiply, cotangent, units, s) : cotangent,
               to_ == kLong ? kLong : kShort);
    Derivatives gradients(3);
    if (wanted[kSide]) {
      gradients[kSide] = sum_like(share_of(used, adjoint.block(from_), s), primals[kSide], s);
    }
    if (!wanted[kM] && !wanted[kRidge]) return gradients;

    const Solution z = solved(primals, primals[kSide], from_);
    // A long block's size over the units is that of a result, and so is in range.
    const auto [first, second] =
        from_ == kLong ? std::pair(z.size(), adjoint.size()) : std::pair(adjoint.size(), z.size());
    const auto weights =
        combine(mx::multiply, combine(mx::divide, first, units, s), mx::negative(second, s), s);
    const auto x = combine(mx::multiply, z.normalized(kUnitless), weights, s);
    const auto v = adjoint.normalized(kUnitless);
    if (wanted[kM]) {
      const auto left = mx::concatenate({adjoint.normalized(kLong), z.normalized(kLong)}, -1, s);
      const auto right = mx::concatenate({x, combine(mx::multiply, v, weights, s)}, -1, s);
      gradients[kM] = multiply_like({left}, {transposed(right, s)}, {primals[kM]}, used, s);
    }
    if (wanted[kRidge]) {
      const auto terms = combine(mx::divide, mx::multiply(v, x, s), mx::negative(units, s), s);
      const auto each = sum_along(sum_along(terms, -2, s), -1, s);
      gradients[kRidge] = sum_like(share_of(used, each, s), primals[kRidge], s);
    }
    return gradients;
  }

  Block from_, to_;
  bool has_ridge_;
};

// With M = Q L^T D and t = Q^T b - L^-1 D^-1 c, r = b - Q t and D x = L^-T t. One step of
// refinement follows, on the block that the right-hand side has.
Solution::Solution(const Arrays& system, const mx::array& side, Block from, bool has_ridge,
                   mx::Stream s)
    : inputs_(system.begin(), system.begin() + kInputs), from_(from), has_ridge_(has_ridge), s_(s) {
  inputs_[kSide] = side;
  const auto over_units = [&](const mx::array& y) {
    return combine(mx::divide, y, system[kUnits], s);
  };
  const auto unitless = mx::stop_gradient(from == kLong ? side : over_units(side), s);
  const auto sizes = transposed(row_sizes(transposed(unitless, s), s), s);
  size_ = mx::stop_gradient(mx::where(sizes, sizes, mx::array(1.0, side.dtype()), s), s);
  unit_side_ = combine(mx::divide, side, size_, s);

  const Operand m{system[kM]}, l{system[kL], Triangle::kLower};
  const mx::array &finish = system[kFinish], &rough = system[kRough];
  const auto project = [&](const mx::array& b) { return product(finish, product(rough, b, s), s); };
  const auto less_q_times = [&](const std::optional<mx::array>& b, const mx::array& t) {
    const Operand q{transposed(rough, s)}, rest{product(transposed(finish, s), t, s)};
    return b ? add_product(*b, -1, q, rest, Triangle::kFull, s)
             : product(q.values, mx::negative(rest.values, s), s);
  };
  // D^-1 ridge x, from D x.
  const auto ridge_times = [&](const mx::array& x) {
    return combine(mx::multiply, over_units(over_units(system[kRidge])), x, s);
  };

  const mx::array& y = unit_side_;
  auto t = from == kLong ? project(y) : solve(l, mx::negative(over_units(y), s), s);
  x_ = solve(transposed(l, s), t, s);
  if (from == kLong) {
    r_ = add_product(y, -1, m, {over_units(x_)}, Triangle::kFull, s);
    t = project(r_);
    if (has_ridge) t = mx::subtract(t, solve(l, ridge_times(x_), s), s);
  } else {
    r_ = less_q_times(std::nullopt, t);
    auto rest = over_units(add_product(y, -1, transposed(m, s), {r_}, Triangle::kFull, s));
    if (has_ridge) rest = mx::add(rest, ridge_times(x_), s);
    t = solve(l, mx::negative(rest, s), s);
  }
  r_ = less_q_times(r_, t);
  x_ = mx::add(x_, solve(transposed(l, s), t, s), s);
}

mx::array Solution::block(Block to) const {
  const auto scale = to == kShort ? combine(mx::divide, size_, inputs_[kUnits], s_) : size_;
  return attach(inputs_[kSide], to, combine(mx::multiply, to == kLong ? r_ : x_, scale, s_));
}

mx::array Solution::attach(const mx::array& side, Block to, const mx::array& value) const {
  Arrays inputs = inputs_;
  inputs[kSide] = side;
  inputs.push_back(value);
  return LeastSquares::attach(std::move(inputs), s_, from_, to, has_ridge_);
}

}  // namespace

mx::array least_squares(const mx::array& a, const mx::array& b,
                        const std::optional<mx::array>& ridge, mx::Stream s) {
  const bool is_wide = a.shape(-2) < a.shape(-1);
  const auto m = is_wide ? transposed(a, s) : a;
  const Qr qr = factor_rows(is_wide ? a : transposed(a, s), ridge, s);
  const Arrays system{
      m, ridge.value_or(one_entry(0, a.dtype())), b, qr.units, qr.l, qr.finish, qr.rough};
  return Solution(system, b, is_wide ? kShort : kLong, ridge.has_value(), s)
      .block(is_wide ? kLong : kShort);
}

}  // namespace mlx_cholesky
