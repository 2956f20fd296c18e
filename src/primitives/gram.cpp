// C = D^T diag(w) D, where D is X less a center in each row. Only the derivatives form D.
#include "graph/matrix_primitive.h"
#include "graph/unused.h"
#include "primitives/primitives.h"

namespace mlx_cholesky {
namespace {

// The inputs are X, the weights as a column, and the center as a row. One that is left out is
// empty.
class WeightedGram : public MatrixPrimitive {
 public:
  WeightedGram(mx::Stream stream, bool has_weights, bool has_center)
      : MatrixPrimitive(stream), has_weights_(has_weights), has_center_(has_center) {}

  const char* name() const override { return "WeightedGram"; }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    gpu::gram(inputs[kX], inputs[kWeights], inputs[kCenter], outputs[0], stream());
  }

 private:
  enum Input { kX, kWeights, kCenter };

  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    cpu::gram(inputs[kX], inputs[kWeights], inputs[kCenter], outputs[0], stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    const mx::array& x = inputs[kX];
    check_fit(!has_weights_ || inputs[kWeights].shape(-2) == x.shape(-2), x, inputs[kWeights]);
    check_fit(!has_center_ || inputs[kCenter].shape(-1) == x.shape(-1), x, inputs[kCenter]);
    return {stack_shape(inputs, x.shape(-1), x.shape(-1))};
  }

  Arrays apply(const Arrays& inputs) const override {
    return add_node(std::make_shared<WeightedGram>(stream(), has_weights_, has_center_), inputs);
  }

  mx::array deviations(const Arrays& x) const {
    return has_center_ ? combine(mx::subtract, x[kX], x[kCenter], stream()) : x[kX];
  }

  mx::array weighted(const Arrays& primals, const mx::array& y) const {
    return has_weights_ ? combine(mx::multiply, y, primals[kWeights], stream()) : y;
  }

  // dC = Y + Y^T, where Y = D^T (w dD + dw D / 2).
  mx::array push_forward(const Arrays& primals, const Arrays& outputs,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    const auto d = deviations(primals);
    auto change = tangents[kX].value_or(mx::array(0.0, d.dtype()));
    if (tangents[kCenter]) change = combine(mx::subtract, change, *tangents[kCenter], s);
    change = weighted(primals, spread(change, d, s));
    if (tangents[kWeights]) {
      const auto halves = scaled(*tangents[kWeights], 0.5, s);
      change = combine(mx::add, change, combine(mx::multiply, halves, d, s), s);
    }
    const auto y = multiply({transposed(d, s)}, {change}, Triangle::kFull, s);
    return spread(plus_transpose(y, s), outputs[0], s);
  }

  // With P = D (C' + C'^T), D' is w P, and w' is half the sum of each row of P * D.
  Derivatives pull_back(const Arrays& primals, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>& wanted) const override {
    const mx::Stream s = stream();
    const auto used = is_used(cotangent, s), d = deviations(primals);
    const auto p = multiply({d}, {plus_transpose(cotangent, s)}, Triangle::kFull, s);
    const auto each = share_of(used, weighted(primals, p), s);
    Derivatives gradients(3);
    if (wanted[kX]) gradients[kX] = sum_like(each, primals[kX], s);
    if (wanted[kCenter]) gradients[kCenter] = mx::negative(sum_like(each, primals[kCenter], s), s);
    if (wanted[kWeights]) {
      const auto sums = share_of(used, row_sums(combine(mx::multiply, p, d, s), s), s);
      gradients[kWeights] = scaled(sum_like(sums, primals[kWeights], s), 0.5, s);
    }
    return gradients;
  }

  bool has_weights_, has_center_;
};

}  // namespace

mx::array weighted_gram(const mx::array& x, const std::optional<mx::array>& weights,
                        const std::optional<mx::array>& center, mx::Stream s) {
  if (!weights && !center) return multiply({transposed(x, s)}, {x}, Triangle::kMirrored, s);
  const auto none = mx::zeros({0, 0}, x.dtype(), s);
  return add_node(std::make_shared<WeightedGram>(s, weights.has_value(), center.has_value()),
                  {x, weights.value_or(none), center.value_or(none)})[0];
}

}  // namespace mlx_cholesky
