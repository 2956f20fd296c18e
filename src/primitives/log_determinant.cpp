// log det (L L^T) = 2 sum of log |L_ii|.

#include "graph/matrix_primitive.h"
#include "graph/unused.h"
#include "primitives/primitives.h"

namespace mlx_cholesky {
namespace {

class LogDeterminant : public MatrixPrimitive {
 public:
  using MatrixPrimitive::MatrixPrimitive;

  const char* name() const override { return "LogDeterminant"; }

  bool merges_with(const Primitive&) const override { return true; }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    gpu::log_determinant(inputs[0], outputs[0], stream());
  }

 private:
  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    cpu::log_determinant(inputs[0], outputs[0], stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    square_shape(inputs[0]);
    return {stack_shape(inputs, 1, 1)};
  }

  Arrays apply(const Arrays& inputs) const override {
    return {log_determinant(inputs[0], stream())};
  }

  mx::array push_forward(const Arrays& primals, const Arrays&,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    const auto ratios = mx::divide(diagonal(*tangents[0], s), diagonal(primals[0], s), s);
    return scaled(sum_along(ratios, -2, s), 2, s);
  }

  Derivatives pull_back(const Arrays& primals, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    const mx::Stream s = stream();
    const auto ratios = combine(mx::divide, scaled(cotangent, 2, s), diagonal(primals[0], s), s);
    return {diagonal_matrix(share_of(is_used(cotangent, s), ratios, s), s)};
  }
};

}  // namespace

mx::array log_determinant(const mx::array& l, mx::Stream s) {
  return add_node(std::make_shared<LogDeterminant>(s), {l})[0];
}

}  // namespace mlx_cholesky
