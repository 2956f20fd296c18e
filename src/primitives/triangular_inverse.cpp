// W = L^-1, for a lower triangular L.

#include "graph/matrix_primitive.h"
#include "graph/unused.h"
#include "primitives/primitives.h"

namespace mlx_cholesky {
namespace {

// The lower triangle of -W tril(X) W. Whether W is lower or upper triangular, that needs only the
// lower triangle of the first product.
mx::array negated_sandwich(const Operand& w, const mx::array& x, mx::Stream s) {
  const auto wx = multiply(w, {mx::negative(x, s), Triangle::kLower}, Triangle::kLower, s);
  return multiply({wx, Triangle::kLower}, w, Triangle::kLower, s);
}

class TriangularInverse : public MatrixPrimitive {
 public:
  using MatrixPrimitive::MatrixPrimitive;

  const char* name() const override { return "TriangularInverse"; }

  bool merges_with(const Primitive&) const override { return true; }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    gpu::invert(inputs[0], outputs[0], stream());
  }

 private:
  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    cpu::invert(inputs[0], outputs[0], stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override { return {square_shape(inputs[0])}; }

  Arrays apply(const Arrays& inputs) const override { return {invert(inputs[0], stream())}; }

  // dW = -W dL W
  mx::array push_forward(const Arrays&, const Arrays& outputs,
                         const Derivatives& tangents) const override {
    return negated_sandwich({outputs[0], Triangle::kLower}, *tangents[0], stream());
  }

  // L' is the lower triangle of -W^T W' W^T.
  Derivatives pull_back(const Arrays&, const Arrays& outputs, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    const mx::Stream s = stream();
    const Operand wt{transposed(outputs[0], s), Triangle::kUpper};
    return {share_of(is_used(cotangent, s), negated_sandwich(wt, cotangent, s), s)};
  }
};

}  // namespace

mx::array invert(const mx::array& l, mx::Stream s) {
  return add_node(std::make_shared<TriangularInverse>(s), {l})[0];
}

mx::array inverse_from_factor(const mx::array& l, mx::Stream s) {
  const Operand w{invert(l, s), Triangle::kLower};
  return multiply(transposed(w, s), w, Triangle::kMirrored, s);
}

}  // namespace mlx_cholesky
