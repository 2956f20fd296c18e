#include "graph/unused.h"

#include "graph/matrix_primitive.h"

namespace mlx_cholesky {
namespace {

class AnyEntry : public ConstantPrimitive {
 public:
  using ConstantPrimitive::ConstantPrimitive;

  const char* name() const override { return "AnyEntry"; }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    gpu::any_entry(inputs[0], outputs[0], stream());
  }

 private:
  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    cpu::any_entry(inputs[0], outputs[0], stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override { return {stack_shape(inputs, 1, 1)}; }

  Arrays apply(const Arrays& inputs) const override { return {is_used(inputs[0], stream())}; }
};

// The inputs are X and the flags. If nothing else needs X, the result takes over its buffer, and
// then costs no work for the matrices that are used.
class DropUnused : public MatrixPrimitive {
 public:
  using MatrixPrimitive::MatrixPrimitive;

  const char* name() const override { return "DropUnused"; }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    gpu::drop_unused(inputs[1], inputs[0], donated(inputs[0], outputs[0]), stream());
  }

 private:
  static mx::array& donated(const mx::array& x, mx::array& c) {
    const bool is_dense = x.flags().contiguous && x.data_size() == x.size();
    if (x.is_donatable() && is_dense && x.shape() == c.shape()) c.copy_shared_buffer(x);
    return c;
  }

  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    cpu::drop_unused(inputs[1], inputs[0], donated(inputs[0], outputs[0]), stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    return {stack_shape(inputs, inputs[0].shape(-2), inputs[0].shape(-1))};
  }

  Arrays apply(const Arrays& x) const override { return {share_of(x[1], x[0], stream())}; }

  bool is_constant(size_t input) const override { return input > 0; }

  // For a sound matrix with a zero cotangent, X is zero with or without the mask. Its derivative in
  // that cotangent is not, so only what was dropped may be masked out of a derivative.
  mx::array masked(const Arrays& primals, const mx::array& derivative) const {
    const mx::Stream s = stream();
    const auto zeros = scaled(mx::stop_gradient(primals[0], s), 0, s);
    return keep(combine(mx::logical_or, primals[1], mx::logical_not(zeros, s), s), derivative, s);
  }

  mx::array push_forward(const Arrays& primals, const Arrays&,
                         const Derivatives& tangents) const override {
    return masked(primals, *tangents[0]);
  }

  Derivatives pull_back(const Arrays& primals, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    return {sum_like(masked(primals, cotangent), primals[0], stream())};
  }
};

}  // namespace

mx::array is_used(const mx::array& cotangent, mx::Stream s) {
  return add_node(std::make_shared<AnyEntry>(s), {mx::stop_gradient(cotangent, s)})[0];
}

mx::array share_of(const mx::array& used, const mx::array& x, mx::Stream s) {
  return add_node(std::make_shared<DropUnused>(s), {x, used})[0];
}

}  // namespace mlx_cholesky
