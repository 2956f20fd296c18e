// The normal log-density. Its value is composed of other primitives, and its derivatives are in
// closed form.
#include <algorithm>

#include "graph/closed_form.h"
#include "graph/masks.h"
#include "graph/matrix_primitive.h"
#include "primitives/covariance_gradient.h"

namespace mlx_cholesky {
namespace {

// With fewer points for a covariance, most of a simdgroup would have none.
constexpr int kManyPoints = 32;

// The batch axes along which vectors of this shape share a matrix, from the outermost.
std::vector<int> shared_axes(const mx::array& matrix, const mx::Shape& vectors, mx::Stream s) {
  const bool may_grow = is_shapeless(matrix, s);
  std::vector<int> axes;
  for (int axis = -static_cast<int>(vectors.size()); axis < -2; ++axis) {
    const bool is_shared = -axis > rank(matrix) || (matrix.shape(axis) == 1 && !may_grow);
    if (is_shared && vectors.end()[axis] > 1) axes.push_back(axis);
  }
  return axes;
}

int longest(const std::vector<int>& axes, const mx::Shape& shape) {
  return std::ranges::max(axes, {}, [&](int axis) { return shape.end()[axis]; });
}

// f(vectors), where f applies `matrix` from the left. The longest shared axis becomes f's columns,
// so that the matrix is read once for all of them.
template <typename F>
mx::array by_columns(const mx::array& matrix, const mx::array& vectors, F f, mx::Stream s) {
  const std::vector<int> axes = shared_axes(matrix, vectors.shape(), s);
  if (axes.empty()) return f(vectors);
  const int axis = longest(axes, vectors.shape());
  return mx::swapaxes(f(mx::swapaxes(vectors, axis, -1, s)), axis, -1, s);
}

mx::array solve_vectors(const Operand& a, const mx::array& vectors, mx::Stream s) {
  return by_columns(a.values, vectors, [&](const mx::array& b) { return solve(a, b, s); }, s);
}

mx::array whitened(const mx::array& x, const mx::array& mean, const mx::array& l, mx::Stream s) {
  return solve_vectors({l, Triangle::kLower}, combine(mx::subtract, x, mean, s), s);
}

// With C = L L^T, z = L^-1 (x - mean) and alpha = L^-T z, the value is
// -sum (z_i^2 / 2 + log |L_ii| + log(2 pi) / 2). Its differential is -alpha^T (dx - dmean), plus
// trace((alpha alpha^T - C^-1) dC) / 2, which is alpha^T dL z - sum dL_ii / L_ii.
//
// The inputs are x, the mean, the argument C or L, and L; then z, if the value took it; and the
// value.
template <bool kTakesFactor>
class LogDensity : public ClosedForm<LogDensity<kTakesFactor>, 3> {
 public:
  using ClosedForm<LogDensity, 3>::ClosedForm;
  using BasePrimitive::stream;

  const char* name() const override { return kTakesFactor ? "FactorLogDensity" : "LogDensity"; }

 private:
  enum Input { kX, kMean, kMatrix, kFactor, kWhitened };

  Shapes result_shapes(const Arrays& inputs) const override {
    check_fit(inputs[kX].shape(-2) == inputs[kMatrix].shape(-1), inputs[kMatrix], inputs[kX]);
    return {inputs.back().shape()};
  }

  static Factored covariance(const Arrays& primals) { return {primals[kMatrix], primals[kFactor]}; }

  // z and alpha. Where C is the argument, z is a constant.
  std::pair<mx::array, mx::array> find_vectors(const Arrays& primals) const {
    const mx::Stream s = stream();
    const mx::array &x = primals[kX], &mean = primals[kMean];
    const mx::array& l = primals[kTakesFactor ? kMatrix : kFactor];
    const bool is_known = !kTakesFactor && primals.size() > kWhitened + 1;
    const auto z = is_known ? primals[kWhitened] : whitened(x, mean, l, s);
    const auto alpha = solve_vectors({transposed(l, s), Triangle::kUpper}, z, s);
    if (kTakesFactor) return {z, alpha};
    return {z, spd_solve(covariance(primals), combine(mx::subtract, x, mean, s), alpha, s)};
  }

  // alpha^T (dmean - dx + dC alpha / 2) - sum(C^-1 * dC) / 2, or the same in L.
  mx::array push_forward(const Arrays& primals, const Arrays&,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    const auto [z, alpha] = find_vectors(primals);
    mx::array direction(0.0, alpha.dtype());
    if (tangents[kMean]) direction = *tangents[kMean];
    if (tangents[kX]) direction = combine(mx::subtract, direction, *tangents[kX], s);
    if (!tangents[kMatrix]) return sum_along(combine(mx::multiply, alpha, direction, s), -2, s);

    const Operand change = kTakesFactor ? Operand{*tangents[kMatrix], Triangle::kLower}
                                        : Operand{scaled(*tangents[kMatrix], 0.5, s)};
    const auto times = [&](const mx::array& b) {
      return multiply(change, {b}, Triangle::kFull, s);
    };
    direction = combine(mx::add, direction,
                        by_columns(change.values, kTakesFactor ? z : alpha, times, s), s);
    const auto traces =
        kTakesFactor
            ? mx::divide(diagonal(change.values, s), diagonal(primals[kMatrix], s), s)
            : sum_along(mx::multiply(spd_inverse(covariance(primals), s), change.values, s), -1, s);
    return sum_along(combine(mx::subtract, combine(mx::multiply, alpha, direction, s), traces, s),
                     -2, s);
  }

  Derivatives pull_back(const Arrays& primals, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>& wanted) const override {
    const mx::Stream s = stream();
    const auto [z, alpha] = find_vectors(primals);
    const auto counts = contributes(primals.back(), cotangent, s);
    const auto weighted = combine(mx::multiply, keep(counts, alpha, s), cotangent, s);
    Derivatives gradients(3);
    if (wanted[kX]) gradients[kX] = mx::negative(sum_like(weighted, primals[kX], s), s);
    if (wanted[kMean]) gradients[kMean] = sum_like(weighted, primals[kMean], s);
    if (wanted[kMatrix] && kTakesFactor) {
      const mx::array& l = primals[kMatrix];
      const auto pivots = diagonal(l, s);
      const auto ratios = keep(counts, combine(mx::divide, cotangent, pivots, s), s);
      const auto [left, right] = merge_like({weighted}, {transposed(keep(counts, z, s), s)}, l, s);
      gradients[kMatrix] =
          add_product(diagonal_matrix(mx::negative(sum_like(ratios, pivots, s), s), s), 1, left,
                      right, Triangle::kLower, s);
    } else if (wanted[kMatrix]) {
      gradients[kMatrix] =
          covariance_gradient(covariance(primals), alpha, cotangent, primals.back(), s);
    }
    return gradients;
  }
};

// The value from L's diagonal, z and the deviation, in one dispatch where MLX would take ten.
class DensityValue : public ConstantPrimitive {
 public:
  using ConstantPrimitive::ConstantPrimitive;

  const char* name() const override { return "DensityValue"; }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    gpu::log_density(inputs[0], inputs[1], inputs[2], outputs[0], stream());
  }

 private:
  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    cpu::log_density(inputs[0], inputs[1], inputs[2], outputs[0], stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override { return {stack_shape(inputs, 1, 1)}; }

  Arrays apply(const Arrays& inputs) const override {
    return add_node(std::make_shared<DensityValue>(stream()), inputs);
  }
};

// Each point's squared distance. The columns come from the longest of the shared `axes`, and from
// the others along which the same ones of x and the mean vary, since merging those repeats neither.
mx::array distances_along(std::vector<int> axes, mx::array x, mx::array mean, const mx::array& l,
                          mx::Stream s) {
  const mx::Shape points = mx::broadcast_shapes(x.shape(), mean.shape());
  for (mx::array* y : {&x, &mean}) *y = with_axes(*y, 0, points.size() - y->ndim(), s);
  const auto varying = [&](int axis) { return std::pair(x.shape(axis) > 1, mean.shape(axis) > 1); };
  std::erase_if(axes, [&, best = longest(axes, points)](int axis) {
    return axis != best && (varying(axis) != varying(best) || is_shapeless(l, s));
  });
  const auto as_columns = [&](mx::array y) {
    y = mx::swapaxes(y, axes[0], -1, s);
    for (size_t i = 1; i < axes.size(); ++i) {
      y = mx::flatten(mx::swapaxes(mx::expand_dims(y, -1, s), axes[i] - 1, -1, s), -2, -1, s);
    }
    return y;
  };
  auto squares = squared_distances(l, as_columns(x), as_columns(mean), s);
  for (size_t i = axes.size() - 1; i > 0; --i) {
    const auto split = mx::unflatten(squares, -1, {-1, points.end()[axes[i]]}, s);
    squares = mx::squeeze(mx::swapaxes(split, axes[i] - 1, -1, s), -1, s);
  }
  return mx::swapaxes(squares, axes[0], -1, s);
}

// The inputs of LogDensity, given `pivots`, the column of |L_ii|.
Arrays with_value(const mx::array& x, const mx::array& mean, const mx::array& matrix,
                  const mx::array& l, const mx::array& pivots, mx::Stream s) {
  const auto value = [&](const mx::array& z, const mx::array& deviation) {
    return add_node(std::make_shared<DensityValue>(s), {pivots, z, deviation})[0];
  };
  const mx::Shape points = mx::broadcast_shapes(x.shape(), mean.shape());
  const std::vector<int> axes = shared_axes(l, points, s);
  double count = 1;
  for (const int axis : axes) count *= points.end()[axis];
  if (count < kManyPoints) {
    const auto deviation = combine(mx::subtract, x, mean, s);
    const auto z = solve_vectors({l, Triangle::kLower}, deviation, s);
    return {x, mean, matrix, l, z, value(z, deviation)};
  }
  const auto zeros = spread(mx::array(0.0, l.dtype()), pivots, s);
  const auto halves = scaled(distances_along(axes, x, mean, l, s), 0.5, s);
  return {x, mean, matrix, l, combine(mx::subtract, value(zeros, zeros), halves, s)};
}

}  // namespace

mx::array log_density(const mx::array& x, const mx::array& mean, const mx::array& cov,
                      mx::Stream s) {
  const auto l = factored(cov, s).l;
  return LogDensity<false>::attach(with_value(x, mean, cov, l, diagonal(l, s), s), s);
}

mx::array log_density_from_factor(const mx::array& x, const mx::array& mean, const mx::array& l,
                                  mx::Stream s) {
  // These zeros are NaN for a factor that no point could be solved with.
  const auto pivots = diagonal(l, s), zeros = solve({l, Triangle::kLower}, scaled(pivots, 0, s), s);
  const auto sizes = mx::add(mx::abs(pivots, s), zeros, s);
  return LogDensity<true>::attach(with_value(x, mean, l, l, sizes, s), s);
}

}  // namespace mlx_cholesky
