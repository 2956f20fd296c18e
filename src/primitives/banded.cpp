// The derivatives of a banded factor's methods. Those of a QR never form a change of M^T M, which
// would square the condition number.

#include "primitives/banded.h"

#include <limits>

#include "graph/base_primitive.h"
#include "graph/unused.h"
#include "mlx/transforms.h"
#include "primitives/banded_blocks.h"
#include "primitives/banded_values.h"
#include "primitives/primitives.h"

namespace mlx_cholesky {
namespace {

// A least-squares solution starts from M^T B, with an error of up to epsilon times the square of
// M's condition number. Each step of refinement multiplies that by about epsilon times the
// condition number itself, which is also the error of a solution by Q. So X is as good as that one
// if its last step was a fraction of it.
constexpr int kRefinements = 3;
constexpr double kLargestLastStep = 0.25;

// A symmetric matrix changes by (N + N^T) / 2, where N has its arrays' tangents, doubled off the
// diagonal. This is one of those arrays.
struct SymmetricPart {
  SymmetricPart(const Band& whole, size_t input) : band(whole) {
    if (whole.form != Band::kBlocks) return;
    band.width = band.step;
    top = input == 0 ? 0 : band.step;
  }

  mx::array weighted(const mx::array& x, mx::Stream s) const {
    if (band.form == Band::kBlocks) return top == 0 ? x : scaled(x, 2, s);
    const auto weights =
        mx::minimum(mx::arange(1, band.width + 1, x.dtype(), s), mx::array(2.0, x.dtype()), s);
    return combine(mx::multiply, x, weights, s);
  }

  // The rows of `x` that the array's own are level with.
  mx::array rows_of(const mx::array& x, mx::Stream s) const {
    return cropped(x, -2, top, band.order, s);
  }

  Band band;
  int top = 0;
};

// Y X^T within the band, as the gradient for `primal`. A failed matrix adds nothing where it is not
// `used`.
mx::array band_like(const Band& band, const mx::array& y, const mx::array& x,
                    const mx::array& primal, const mx::array& used, mx::Stream s) {
  if (batch_shape(x) == batch_shape(primal))
    return share_of(used, band_of_product(band, y, x, s), s);
  const auto [left, right] =
      merge_like({share_of(used, y, s)}, {transposed(share_of(used, x, s), s)}, primal, s);
  return band_of_product(band, left.values, transposed(right.values, s), s);
}

// Stored by columns, so that vectors are copied whole.
mx::array side_by_side(const mx::array& a, const mx::array& b, mx::Stream s) {
  return transposed(mx::concatenate({transposed(a, s), transposed(b, s)}, -2, s), s);
}

mx::array plus(const std::optional<mx::array>& total, const mx::array& term, mx::Stream s) {
  return total ? combine(mx::add, *total, term, s) : term;
}

// A closed form. Its inputs are the matrix's arrays, perhaps B, the factor, and the value.
template <typename Rules>
class Method : public PlainPrimitive {
 public:
  Method(mx::Stream stream, const Band& band, size_t arguments)
      : PlainPrimitive(stream), band_(band), arguments_(arguments) {}

  static mx::array attach(const Banded& f, const Arrays& others, const mx::array& value,
                          mx::Stream s) {
    Arrays inputs = f.matrix;
    inputs.insert(inputs.end(), others.begin(), others.end());
    inputs.insert(inputs.end(), {f.factor, value});
    return Rules(s, f.band, inputs.size() - 2).apply(inputs)[0];
  }

 protected:
  size_t arrays() const { return band_.form == Band::kBlocks ? 2 : 1; }
  bool is_qr() const { return band_.form == Band::kRows; }

  Banded banded(const Arrays& inputs) const {
    return {band_, {inputs.begin(), inputs.begin() + arrays()}, inputs[arguments_]};
  }

  Band band_;

 private:
  void evaluate(const Arrays& inputs, Arrays& outputs) final {
    outputs[0].copy_shared_buffer(inputs.back());
  }

  Shapes result_shapes(const Arrays& inputs) const final { return {inputs.back().shape()}; }

  Arrays apply(const Arrays& given) const final {
    Arrays inputs = given;
    for (size_t i = arguments_; i < inputs.size(); ++i)
      inputs[i] = mx::stop_gradient(inputs[i], stream());
    return {
        make_node(std::make_shared<Rules>(stream(), band_, arguments_), inputs, given[0].dtype())};
  }

  bool is_constant(size_t input) const final { return input >= arguments_; }

  size_t arguments_;
};

class Solve : public Method<Solve> {
 public:
  using Method::Method;

  const char* name() const override { return "BandedSolve"; }

 private:
  // dX = A^-1 (dB - dA X). For a QR that is A^-1 (dB - dM^T M X) - M^+ dM X.
  mx::array push_forward(const Arrays& primals, const Arrays& outputs,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    const Banded f = banded(primals);
    std::optional<mx::array> change = tangents[arrays()];
    if (is_qr() && tangents[0]) {
      const auto x = mx::negative(outputs[0], s);
      change = plus(
          change, band_transpose_times(band_, *tangents[0], band_times(band_, primals[0], x, s), s),
          s);
      return mx::add(banded_solve(f, *change, s),
                     banded_least_squares(f, band_times(band_, *tangents[0], x, s), s), s);
    }
    for (size_t i = 0; i < arrays(); ++i) {
      if (!tangents[i]) continue;
      const SymmetricPart part(band_, i);
      const auto n = part.weighted(*tangents[i], s), x = scaled(outputs[0], -0.5, s);
      change = plus(change, padded(band_times(part.band, n, x, s), -2, part.top, 0, s), s);
      change = plus(change, band_transpose_times(part.band, n, part.rows_of(x, s), s), s);
    }
    return banded_solve(f, *change, s);
  }

  // B' = U = A^-1 X', and A' = -[U X] [X U]^T / 2. For a QR, M' = -M [U X] [X U]^T.
  Derivatives pull_back(const Arrays& primals, const Arrays& outputs, const mx::array& cotangent,
                        const std::vector<bool>& wanted) const override {
    const mx::Stream s = stream();
    const auto used = is_used(cotangent, s), u = banded_solve(banded(primals), cotangent, s);
    const auto left = side_by_side(u, outputs[0], s);
    const auto right = scaled(side_by_side(outputs[0], u, s), is_qr() ? -1 : -0.5, s);
    Derivatives gradients(primals.size());
    for (size_t i = 0; i < arrays(); ++i) {
      if (!wanted[i]) continue;
      const SymmetricPart part(band_, i);
      const auto y = is_qr() ? band_times(band_, primals[0], left, s) : part.rows_of(left, s);
      const auto gradient = band_like(part.band, y, right, primals[i], used, s);
      gradients[i] = is_qr() ? gradient : part.weighted(gradient, s);
    }
    if (wanted[arrays()])
      gradients[arrays()] = sum_like(share_of(used, u, s), primals[arrays()], s);
    return gradients;
  }
};

class LeastSquares : public Method<LeastSquares> {
 public:
  using Method::Method;

  const char* name() const override { return "BandedLeastSquares"; }

 private:
  mx::array residual(const Arrays& primals, const mx::array& x) const {
    return combine(mx::subtract, primals[1], band_times(band_, primals[0], x, stream()), stream());
  }

  // dX = M^+ (dB - dM X) + A^-1 dM^T (B - M X)
  mx::array push_forward(const Arrays& primals, const Arrays& outputs,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    const Banded f = banded(primals);
    if (!tangents[0]) return banded_least_squares(f, *tangents[1], s);
    const auto moved = band_times(band_, *tangents[0], mx::negative(outputs[0], s), s);
    const auto turned = band_transpose_times(band_, *tangents[0], residual(primals, outputs[0]), s);
    return mx::add(banded_least_squares(f, plus(tangents[1], moved, s), s),
                   banded_solve(f, turned, s), s);
  }

  // With U = A^-1 X', B' = M U, and M' = (B - M X) U^T - M U X^T.
  Derivatives pull_back(const Arrays& primals, const Arrays& outputs, const mx::array& cotangent,
                        const std::vector<bool>& wanted) const override {
    const mx::Stream s = stream();
    const mx::array& x = outputs[0];
    const auto used = is_used(cotangent, s), u = banded_solve(banded(primals), cotangent, s);
    const auto mu = band_times(band_, primals[0], u, s);
    Derivatives gradients(2);
    if (wanted[0]) {
      gradients[0] = band_like(band_, side_by_side(residual(primals, x), mu, s),
                               side_by_side(u, mx::negative(x, s), s), primals[0], used, s);
    }
    if (wanted[1]) gradients[1] = sum_like(share_of(used, mu, s), primals[1], s);
    return gradients;
  }
};

// The differential is trace(A^-1 dA), in which only the band of A^-1 counts.
class LogDeterminant : public Method<LogDeterminant> {
 public:
  using Method::Method;

  const char* name() const override { return "BandedLogDeterminant"; }

 private:
  // For a QR it is 2 M A^-1.
  Arrays slopes(const Arrays& primals) const {
    const mx::Stream s = stream();
    const Banded f = banded(primals);
    const int m = band_.block(), n = band_.order;
    if (band_.form == Band::kBands)
      return {SymmetricPart(band_, 0).weighted(band_of_inverse(f, band_.width, s), s)};
    const auto z = banded_inverse(f, s);
    if (is_qr()) {
      const auto half =
          multiply({to_blocks(band_, primals[0], s)}, {pairs_of(z, s)}, Triangle::kFull, s);
      return {scaled(from_blocks(band_, m, mx::flatten(half, -3, -2, s), s), 2, s)};
    }
    const auto above = mx::unflatten(part(z, {0, n - m}, {m, 2 * m}, s), -2, {n / m - 1, m}, s);
    return {cropped(z, -1, 0, m, s), mx::flatten(scaled(transposed(above, s), 2, s), -3, -2, s)};
  }

  mx::array push_forward(const Arrays& primals, const Arrays&,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    const Arrays each = slopes(primals);
    std::optional<mx::array> total;
    for (size_t i = 0; i < arrays(); ++i) {
      if (!tangents[i]) continue;
      const auto change = arrays() == 1 ? inside(band_, *tangents[i], s) : *tangents[i];
      total = plus(
          total, sum_along(sum_along(combine(mx::multiply, each[i], change, s), -1, s), -2, s), s);
    }
    return *total;
  }

  Derivatives pull_back(const Arrays& primals, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>& wanted) const override {
    const mx::Stream s = stream();
    const Arrays each = slopes(primals);
    const auto used = is_used(cotangent, s);
    Derivatives gradients(arrays());
    for (size_t i = 0; i < arrays(); ++i) {
      if (wanted[i])
        gradients[i] = sum_like(share_of(used, combine(mx::multiply, each[i], cotangent, s), s),
                                primals[i], s);
    }
    return gradients;
  }
};

// The band of A^-1 dA A^-1 needs more of A^-1 than its band. So MLX differentiates an elimination.
class Inverse : public Method<Inverse> {
 public:
  using Method::Method;

  const char* name() const override { return "BandedInverse"; }

 private:
  std::function<Arrays(const Arrays&)> composed() const {
    return
        [this](const Arrays& matrix) { return Arrays{composed_inverse(band_, matrix, stream())}; };
  }

  mx::array push_forward(const Arrays& primals, const Arrays&,
                         const Derivatives& tangents) const override {
    Arrays changes;
    for (size_t i = 0; i < arrays(); ++i)
      changes.push_back(tangents[i].value_or(mx::zeros_like(primals[i], stream())));
    return mx::jvp(composed(), banded(primals).matrix, changes).second[0];
  }

  // Each matrix of the batch has arrays of its own, until the failed ones have been masked.
  Derivatives pull_back(const Arrays& primals, const Arrays& outputs, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    const mx::Stream s = stream();
    const auto used = is_used(cotangent, s);
    Arrays matrix = banded(primals).matrix;
    for (mx::array& x : matrix) x = spread(x, part(outputs[0], {0, 1}, {0, 1}, s), s);
    const Arrays each = mx::vjp(composed(), matrix, {cotangent}).second;
    Derivatives gradients;
    for (size_t i = 0; i < arrays(); ++i)
      gradients.push_back(sum_like(share_of(used, each[i], s), primals[i], s));
    return gradients;
  }
};

}  // namespace

mx::array banded_solve(const Banded& f, const mx::array& b, mx::Stream s) {
  return Solve::attach(f, {b}, solve_value(f, b, s), s);
}

// The corrected seminormal equations (Bjorck, 1987), which need R and not Q.
mx::array banded_least_squares(const Banded& f, const mx::array& b, mx::Stream s) {
  const auto m = mx::stop_gradient(f.matrix[0], s), y = mx::stop_gradient(b, s);
  const auto fit = [&](const mx::array& rest) {
    return solve_value(f, band_transpose_times(f.band, m, rest, s), s);
  };
  mx::array x = fit(y), step = x;
  for (int i = 0; i < kRefinements; ++i) {
    step = fit(combine(mx::subtract, y, band_times(f.band, m, x, s), s));
    x = mx::add(x, step, s);
  }
  // Steps are measured in the columns' units. B's size counts too, for an X that is nearly zero.
  const auto excess =
      mx::subtract(mx::square(scaled(step, 1 / kLargestLastStep, s), s), mx::square(x, s), s);
  const auto squares = f.squares ? *f.squares : column_squares(f.band, m, s);
  const auto total = [s](const mx::array& terms) {
    return transposed(row_sums(transposed(terms, s), s), s);
  };
  const auto fails = combine(mx::greater, total(combine(mx::multiply, excess, squares, s)),
                             total(mx::square(y, s)), s);
  const mx::array nan(std::numeric_limits<double>::quiet_NaN(), x.dtype());
  return LeastSquares::attach(f, {b}, mx::where(fails, nan, x, s), s);
}

mx::array banded_log_determinant(const Banded& f, mx::Stream s) {
  const int last = f.factor.shape(-2) - 1;
  const auto logs = mx::log(cropped(f.factor, -2, last, last + 1, s), s);
  return LogDeterminant::attach(f, {}, scaled(row_sums(logs, s), -2, s), s);
}

mx::array banded_inverse(const Banded& f, mx::Stream s) {
  return Inverse::attach(f, {}, inverse_value(f, s), s);
}

mx::array band_of_inverse(const Banded& f, int width, mx::Stream s) {
  const Band band{f.band.form, f.band.order, f.band.step, f.band.step, width};
  return from_blocks(band, f.band.block(), banded_inverse(f, s), s);
}

}  // namespace mlx_cholesky
