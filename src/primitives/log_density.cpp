// The normal log-density. Its value is composed of other primitives, and its derivatives are in
// closed form.
#include <cmath>
#include <limits>
#include <numbers>

#include "primitives/batching.h"
#include "primitives/closed_form.h"
#include "primitives/covariance_gradient.h"
#include "primitives/masks.h"
#include "primitives/shapes.h"
#include "primitives/sums.h"

namespace mlx_cholesky {
namespace {

// f(vectors), where f applies `matrix` from the left. The longest batch axis along which the
// vectors share a matrix becomes f's columns, so that the matrix is read once for all of them.
template <typename F>
mx::array by_columns(const mx::array& matrix, const mx::array& vectors, F f, mx::Stream s) {
  const int own_axes = static_cast<int>(matrix.ndim());
  const bool may_grow = is_shapeless(matrix, s);
  int best = -1;
  for (int axis = -3; axis >= -static_cast<int>(vectors.ndim()); --axis) {
    const bool is_shared = -axis > own_axes || (matrix.shape(axis) == 1 && !may_grow);
    if (is_shared && vectors.shape(axis) > vectors.shape(best)) best = axis;
  }
  return best == -1 ? f(vectors) : mx::swapaxes(f(mx::swapaxes(vectors, best, -1, s)), best, -1, s);
}

mx::array solve_vectors(const Operand& a, const mx::array& vectors, mx::Stream s) {
  return by_columns(a.values, vectors, [&](const mx::array& b) { return solve(a, b, s); }, s);
}

// With C = L L^T, z = L^-1 (x - mean) and alpha = L^-T z, the value is
// -sum (z_i^2 / 2 + log L_ii + log(2 pi) / 2), and its differential is
// -alpha^T (dx - dmean) + trace((alpha alpha^T - C^-1) dC) / 2.
class LogDensity : public ClosedForm<LogDensity, 3> {
 public:
  using ClosedForm::ClosedForm;

  const char* name() const override { return "LogDensity"; }

 private:
  enum Input { kX, kMean, kCov, kFactor, kWhitened, kValue };

  Shapes result_shapes(const Arrays& inputs) const override {
    check_fit(inputs[kX].shape(-2) == inputs[kCov].shape(-1), inputs[kCov], inputs[kX]);
    return {inputs[kValue].shape()};
  }

  static Factored covariance(const Arrays& primals) { return {primals[kCov], primals[kFactor]}; }

  mx::array find_alpha(const Arrays& primals) const {
    const mx::Stream s = stream();
    const Operand lt{transposed(primals[kFactor], s), Triangle::kUpper};
    return spd_solve(covariance(primals), combine(mx::subtract, primals[kX], primals[kMean], s),
                     solve_vectors(lt, primals[kWhitened], s), s);
  }

  // alpha^T (dmean - dx + dC alpha / 2) - sum(C^-1 * dC) / 2
  mx::array push_forward(const Arrays& primals, const Arrays&,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    const auto alpha = find_alpha(primals);
    mx::array direction(0.0, alpha.dtype());
    if (tangents[kMean]) direction = *tangents[kMean];
    if (tangents[kX]) direction = combine(mx::subtract, direction, *tangents[kX], s);
    if (!tangents[kCov]) return sum_along(combine(mx::multiply, alpha, direction, s), -2, s);

    const auto half = scaled(*tangents[kCov], 0.5, s);
    const auto times_half = [&](const mx::array& b) {
      return multiply({half}, {b}, Triangle::kFull, s);
    };
    direction = combine(mx::add, direction, by_columns(half, alpha, times_half, s), s);
    const auto inverse = spd_inverse(covariance(primals), s);
    const auto traces = sum_along(mx::multiply(inverse, half, s), -1, s);
    return sum_along(combine(mx::subtract, combine(mx::multiply, alpha, direction, s), traces, s),
                     -2, s);
  }

  Derivatives pull_back(const Arrays& primals, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>& wanted) const override {
    const mx::Stream s = stream();
    const auto alpha = find_alpha(primals);
    Derivatives gradients(3);
    if (wanted[kX] || wanted[kMean]) {
      const auto kept = keep(contributes(primals[kValue], cotangent, s), alpha, s);
      const auto weighted = combine(mx::multiply, kept, cotangent, s);
      if (wanted[kX]) gradients[kX] = mx::negative(sum_like(weighted, primals[kX], s), s);
      if (wanted[kMean]) gradients[kMean] = sum_like(weighted, primals[kMean], s);
    }
    if (wanted[kCov]) {
      gradients[kCov] =
          covariance_gradient(covariance(primals), alpha, cotangent, primals[kValue], s);
    }
    return gradients;
  }
};

}  // namespace

mx::array log_density(const mx::array& x, const mx::array& mean, const mx::array& cov,
                      mx::Stream s) {
  const auto l = factor(cov, /*with_info=*/false, s)[0];
  const auto deviation = combine(mx::subtract, x, mean, s);
  const auto z = solve_vectors({l, Triangle::kLower}, deviation, s);
  const mx::array constant(-0.5 * std::log(2 * std::numbers::pi), cov.dtype());
  const auto logs = mx::log(diagonal(l, s), s);
  // Once an entry of z has overflowed, substitution turns later ones into NaN. They stand for
  // infinity, unless the point itself has a NaN there.
  const mx::array infinity(std::numeric_limits<double>::infinity(), cov.dtype());
  const auto halves = scaled(mx::square(z, s), 0.5, s);
  const auto beyond = mx::add(mx::abs(deviation, s), infinity, s);
  const auto squares = mx::where(mx::isnan(halves, s), spread(beyond, halves, s), halves, s);
  const auto terms = combine(mx::subtract, mx::subtract(constant, logs, s), squares, s);
  return LogDensity::attach({x, mean, cov, l, z, sum_along(terms, -2, s)}, s);
}

}  // namespace mlx_cholesky
