// L L^T = A, and L L^T = A + added I. The derivatives take A to be symmetric, although only its
// lower triangle is read, and `added` to be a constant.
#include <memory>

#include "cpu/cpu.h"
#include "mlx/ops.h"
#include "primitives/batching.h"
#include "primitives/parts.h"
#include "primitives/shapes.h"
#include "primitives/sums.h"

namespace mlx_cholesky {
namespace {

// T^-1 X T^-T, for a symmetric X.
mx::array solve_both_sides(const Operand& t, const mx::array& x, mx::Stream s) {
  return solve(t, transposed(solve(t, x, s), s), s);
}

// The derivatives, which need only the factor.
class Factorization : public MatrixPrimitive {
 public:
  using MatrixPrimitive::MatrixPrimitive;

 private:
  bool is_constant(size_t input) const final { return input > 0; }

  // dL = L lower_half(L^-1 dA L^-T), with dA made symmetric first.
  mx::array push_forward(const Arrays&, const Arrays& outputs,
                         const Derivatives& tangents) const final {
    const mx::Stream s = stream();
    const Operand l{outputs[0], Part::kLower};
    const auto da = scaled(plus_transpose(*tangents[0], s), 0.5, s);
    return multiply(l, lower_half(solve_both_sides(l, da, s), s), Part::kLower, s);
  }

  // A' = L^-T P L^-1 / 2, where P is the lower triangle of L^T L', mirrored. Products with L^-1
  // would save two operations in seven, but their errors do not cancel in the next step of the
  // chain rule: a Gaussian process's amplitude would get a gradient several times less accurate.
  Derivatives pull_back(const Arrays& primals, const Arrays& outputs, const mx::array& cotangent,
                        const std::vector<bool>&) const final {
    const mx::Stream s = stream();
    const Operand lt{transposed(outputs[0], s), Part::kUpper};
    const auto p = multiply(lt, {cotangent, Part::kLower}, Part::kMirrored, s);
    const auto twice = sum_like(solve_both_sides(lt, p, s), primals[0], s);
    return {scaled(plus_transpose(twice, s), 0.25, s)};
  }
};

class Cholesky : public Factorization {
 public:
  Cholesky(mx::Stream stream, bool with_info) : Factorization(stream), with_info_(with_info) {}

  const char* name() const override { return with_info_ ? "CholeskyEx" : "CholeskyFactor"; }

  // mx::compile can leave its tape out of order when it merges nodes that have several outputs, and
  // then throws. That is why the factor alone is a node with one output.
  bool is_equivalent(const Primitive& other) const override {
    return !with_info_ && !static_cast<const Cholesky&>(other).with_info_;
  }

  void eval_gpu(const Arrays& inputs, Arrays& outputs) override {
    with_info_ ? gpu::factor(inputs[0], outputs[0], outputs[1], stream())
               : gpu::factor(inputs[0], outputs[0], stream());
  }

 private:
  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    cpu::factor(inputs[0], outputs[0], with_info_ ? &outputs[1] : nullptr, stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    Shapes shapes{square_shape(inputs[0])};
    if (with_info_) shapes.push_back(batch_shape(inputs[0]));
    return shapes;
  }

  Arrays apply(const Arrays& inputs) const override {
    return factor(inputs[0], with_info_, stream());
  }

  bool with_info_;
};

class CholeskyJitter : public Factorization {
 public:
  CholeskyJitter(mx::Stream stream, int tries) : Factorization(stream), tries_(tries) {}

  const char* name() const override { return "CholeskyJitter"; }

  void eval_gpu(const Arrays& inputs, Arrays& outputs) override {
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

Arrays factor(const mx::array& a, bool with_info, mx::Stream s) {
  const auto node = std::make_shared<Cholesky>(s, with_info);
  return with_info ? add_node(node, {a}, {mx::int32}) : add_node(node, {a});
}

Arrays factor_with_jitter(const mx::array& a, const mx::array& jitter, int tries, mx::Stream s) {
  return add_node(std::make_shared<CholeskyJitter>(s, tries), {a, jitter}, {a.dtype()});
}

}  // namespace mlx_cholesky
