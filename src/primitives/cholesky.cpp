// L L^T = A, and L L^T = A + added I. The derivatives take A to be symmetric, although only its
// lower triangle is read, and `added` to be a constant.

#include "graph/matrix_primitive.h"
#include "graph/unused.h"
#include "primitives/primitives.h"

namespace mlx_cholesky {
namespace {

// T^-1 X T^-T, for a symmetric X.
mx::array solve_both_sides(const Operand& t, const mx::array& x, mx::Stream s) {
  return solve(t, transposed(solve(t, x, s), s), s);
}

// A' = L^-T P L^-1 / 2, where P is the lower triangle of L^T L', mirrored. Products with L^-1
// would save two operations in seven, but their errors do not cancel in the next step of the
// chain rule: a Gaussian process's amplitude would get a gradient several times less accurate.
mx::array gradient_in_steps(const mx::array& factor, const mx::array& cotangent, mx::Stream s) {
  const Operand lt{transposed(factor, s), Triangle::kUpper};
  const auto p = multiply(lt, {cotangent, Triangle::kLower}, Triangle::kMirrored, s);
  return scaled(plus_transpose(solve_both_sides(lt, p, s), s), 0.25, s);
}

// The same for small matrices, whose time is that of their passes over memory.
class SmallFactorGradient : public FusedPrimitive {
 public:
  using FusedPrimitive::FusedPrimitive;

  const char* name() const override { return "FactorGradient"; }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    gpu::factor_gradient(inputs[0], inputs[1], outputs[0], stream());
  }

 private:
  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    cpu::factor_gradient(inputs[0], inputs[1], outputs[0], stream());
  }

  Shapes result_shapes(const Arrays& x) const override { return {product_shape(x[0], x[1])}; }

  Arrays apply(const Arrays& inputs) const override {
    return add_node(std::make_shared<SmallFactorGradient>(stream()), inputs);
  }

  mx::array composed(const Arrays& x) const override {
    return gradient_in_steps(x[0], x[1], stream());
  }
};

// The derivatives, which need only the factor.
class Factorization : public MatrixPrimitive {
 public:
  using MatrixPrimitive::MatrixPrimitive;

 private:
  bool is_constant(size_t input) const final { return input > 0; }

  mx::array push_forward(const Arrays&, const Arrays& outputs,
                         const Derivatives& tangents) const final {
    return factor_tangent(outputs[0], *tangents[0], stream());
  }

  Derivatives pull_back(const Arrays& primals, const Arrays& outputs, const mx::array& cotangent,
                        const std::vector<bool>&) const final {
    return {factor_gradient(primals[0], outputs[0], cotangent, stream())};
  }
};

// The inputs are A or, as for factor_complement, A, B and C.
class Cholesky : public Factorization {
 public:
  Cholesky(mx::Stream stream, bool with_info) : Factorization(stream), with_info_(with_info) {}

  const char* name() const override { return with_info_ ? "CholeskyEx" : "CholeskyFactor"; }

  // mx::compile can leave its tape out of order when it merges nodes that have several outputs, and
  // then throws. That is why the factor alone is a node with one output.
  bool merges_with(const Primitive& other) const override {
    return !with_info_ && !static_cast<const Cholesky&>(other).with_info_;
  }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    gpu::factor(inputs[0], inputs.back(), order(inputs), outputs[0], info(outputs), stream());
  }

 private:
  static int64_t order(const Arrays& inputs) {
    return int64_t{inputs[0].shape(-1)} + (inputs.size() > 1 ? inputs[1].shape(-2) : 0);
  }

  mx::array* info(Arrays& outputs) const { return with_info_ ? &outputs[1] : nullptr; }

  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    cpu::factor(inputs[0], inputs.back(), order(inputs), outputs[0], info(outputs), stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    Shapes shapes{square_shape(inputs[0])};
    if (with_info_) shapes.push_back(batch_shape(inputs[0]));
    return shapes;
  }

  Arrays apply(const Arrays& inputs) const override {
    if (inputs.size() > 1) return {factor_complement(inputs[0], inputs[1], inputs[2], stream())};
    return factor(inputs[0], with_info_, stream());
  }

  bool with_info_;
};

class CholeskyJitter : public Factorization {
 public:
  CholeskyJitter(mx::Stream stream, int tries) : Factorization(stream), tries_(tries) {}

  const char* name() const override { return "CholeskyJitter"; }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    gpu::factor_with_jitter(inputs[0], inputs[1], tries_, outputs[0], outputs[1], stream());
  }

 private:
  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    cpu::factor_with_jitter(inputs[0], inputs[1], tries_, outputs[0], outputs[1], stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    const int n = square_shape(inputs[0]).back();
    const mx::Shape shape = stack_shape(inputs, n, n);
    return {shape, {shape.begin(), shape.end() - 2}};
  }

  Arrays apply(const Arrays& inputs) const override {
    return factor_with_jitter(inputs[0], inputs[1], tries_, stream());
  }

  int tries_;
};

}  // namespace

// dL = L lower_half(L^-1 dA L^-T), with dA made symmetric first.
mx::array factor_tangent(const mx::array& factor, const mx::array& tangent, mx::Stream s) {
  const Operand l{factor, Triangle::kLower};
  const auto da = scaled(plus_transpose(tangent, s), 0.5, s);
  return multiply(l, lower_half(solve_both_sides(l, da, s), s), Triangle::kLower, s);
}

mx::array factor_gradient(const mx::array& a, const mx::array& factor, const mx::array& cotangent,
                          mx::Stream s) {
  const bool is_small = factor.shape(-1) <= gpu::kMaxGradientOrder && !is_shapeless(factor, s);
  const auto each = is_small
                        ? add_node(std::make_shared<SmallFactorGradient>(s), {factor, cotangent})[0]
                        : gradient_in_steps(factor, cotangent, s);
  return sum_like(share_of(is_used(cotangent, s), each, s), a, s);
}

Arrays factor(const mx::array& a, bool with_info, mx::Stream s) {
  const auto node = std::make_shared<Cholesky>(s, with_info);
  return with_info ? add_node(node, {a}, {mx::int32}) : add_node(node, {a});
}

mx::array factor_complement(const mx::array& complement, const mx::array& b, const mx::array& c,
                            mx::Stream s) {
  return add_node(std::make_shared<Cholesky>(s, /*with_info=*/false),
                  {complement, mx::stop_gradient(b, s), mx::stop_gradient(c, s)})[0];
}

Arrays factor_with_jitter(const mx::array& a, const mx::array& jitter, int tries, mx::Stream s) {
  return add_node(std::make_shared<CholeskyJitter>(s, tries), {a, jitter}, {a.dtype()});
}

}  // namespace mlx_cholesky
