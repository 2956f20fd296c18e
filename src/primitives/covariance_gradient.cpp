#include "primitives/covariance_gradient.h"

#include <limits>

#include "graph/masks.h"
#include "graph/matrix_primitive.h"

namespace mlx_cholesky {
namespace {

// This takes three matrices: L, L^-1, and C^-1, which is then changed in place.
mx::array in_steps(const Factored& cov, const mx::array& alpha, const mx::array& weight,
                   const mx::array& value, mx::Stream s) {
  const mx::array& l = cov.l;
  const mx::Shape each = stack_shape({l}, 1, 1);
  const auto counts = contributes(value, weight, s);
  const auto any_counts =
      counts.shape() == each
          ? counts
          : mx::astype(sum_to(mx::astype(counts, l.dtype(), s), each, s), mx::bool_, s);
  const auto halves = scaled(weight, -0.5, s);
  const auto inverses = combine(mx::multiply, spd_inverse(cov, s), sum_to(halves, each, s), s);
  const auto kept = keep(counts, alpha, s);
  const auto [left, right] =
      merge_like({combine(mx::multiply, kept, halves, s)}, {transposed(kept, s)}, l, s);
  return add_product(keep(any_counts, inverses, s), -1, left, right, Triangle::kMirrored, s);
}

// The same in one pass over memory, for small matrices with one point each. Its inputs are C,
// alpha, the weight, L and the value.
class SmallGradient : public FusedPrimitive {
 public:
  using FusedPrimitive::FusedPrimitive;

  const char* name() const override { return "DensityGradient"; }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    gpu::density_gradient(inputs[3], inputs[1], inputs[2], outputs[0], stream());
  }

 private:
  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    cpu::density_gradient(inputs[3], inputs[1], inputs[2], outputs[0], stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    return {stack_shape(inputs, inputs[0].shape(-1), inputs[0].shape(-1))};
  }

  Arrays apply(const Arrays& inputs) const override {
    return add_node(std::make_shared<SmallGradient>(stream()), inputs);
  }

  bool is_constant(size_t input) const override { return input >= 3; }

  // Under vmap the inputs may broadcast, and then each entry of the batch has its own result.
  mx::array composed(const Arrays& x) const override {
    const mx::Stream s = stream();
    const auto each = spread(mx::stop_gradient(x[4], s), x[2], s);
    const auto to_each = [&](const mx::array& y) { return spread(y, each, s); };
    return in_steps({to_each(x[0]), to_each(x[3])}, to_each(x[1]), to_each(x[2]), each, s);
  }
};

}  // namespace

mx::array contributes(const mx::array& value, const mx::array& weight, mx::Stream s) {
  const mx::array lowest(-std::numeric_limits<double>::infinity(), value.dtype());
  return mx::logical_or(mx::greater(mx::stop_gradient(value, s), lowest, s),
                        mx::stop_gradient(weight, s), s);
}

mx::array covariance_gradient(const Factored& cov, const mx::array& alpha, const mx::array& weight,
                              const mx::array& value, mx::Stream s) {
  const mx::array& l = cov.l;
  const int n = l.shape(-1);
  const bool suits_one_pass =
      n <= gpu::kMaxDensityOrder && batch_shape(l) == batch_shape(alpha) && !is_shapeless(l, s);
  if (!suits_one_pass) return in_steps(cov, alpha, weight, value, s);
  return add_node(std::make_shared<SmallGradient>(s), {cov.a, alpha, weight, l, value})[0];
}

}  // namespace mlx_cholesky
