// X = A^-1 B, for a triangular A.

#include "graph/matrix_primitive.h"
#include "graph/unused.h"
#include "primitives/primitives.h"

namespace mlx_cholesky {
namespace {

class TriangularSolve : public MatrixPrimitive {
 public:
  TriangularSolve(mx::Stream stream, Triangle triangle, bool unit_diagonal)
      : MatrixPrimitive(stream), triangle_(triangle), unit_diagonal_(unit_diagonal) {}

  const char* name() const override { return "TriangularSolve"; }

  bool merges_with(const Primitive& other) const override {
    const auto& that = static_cast<const TriangularSolve&>(other);
    return triangle_ == that.triangle_ && unit_diagonal_ == that.unit_diagonal_;
  }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    gpu::solve(inputs[0], triangle_, unit_diagonal_, inputs[1], outputs[0], stream());
  }

 private:
  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    cpu::solve(inputs[0], triangle_, unit_diagonal_, inputs[1], outputs[0], stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    square_shape(inputs[0]);
    return {product_shape(inputs[0], inputs[1])};
  }

  mx::array substitute(const Operand& a, const mx::array& b) const {
    return unit_diagonal_ ? solve_unit(a, b, stream()) : solve(a, b, stream());
  }

  // A derivative for A, without the diagonal if that is not read.
  mx::array as_read(const mx::array& x) const {
    return unit_diagonal_ ? off_diagonal({x, triangle_}, stream()) : x;
  }

  Arrays apply(const Arrays& inputs) const override {
    return {substitute({inputs[0], triangle_}, inputs[1])};
  }

  // dX = A^-1 (dB - dA X)
  mx::array push_forward(const Arrays& primals, const Arrays& outputs,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    const Operand a{primals[0], triangle_};
    if (!tangents[0]) return substitute(a, *tangents[1]);
    const Operand da{as_read(*tangents[0]), triangle_};
    return substitute(a, tangents[1]
                             ? add_product(*tangents[1], -1, da, {outputs[0]}, Triangle::kFull, s)
                             : multiply(da, {mx::negative(outputs[0], s)}, Triangle::kFull, s));
  }

  // B' = A^-T X', and A' is A's triangle of -B' X^T.
  Derivatives pull_back(const Arrays& primals, const Arrays& outputs, const mx::array& cotangent,
                        const std::vector<bool>& wanted) const override {
    const mx::Stream s = stream();
    const Operand a{primals[0], triangle_};
    const auto used = is_used(cotangent, s);
    const auto y = substitute(transposed(a, s), cotangent);
    Derivatives gradients(2);
    if (wanted[0]) {
      // The sign goes on whichever is smaller: the right-hand sides or the matrices.
      const Operand xt{transposed(outputs[0], s)};
      gradients[0] =
          as_read(y.size() < a.values.size() ? multiply_like({mx::negative(y, s)}, xt, a, used, s)
                                             : mx::negative(multiply_like({y}, xt, a, used, s), s));
    }
    if (wanted[1]) gradients[1] = sum_like(share_of(used, y, s), primals[1], s);
    return gradients;
  }

  Triangle triangle_;
  bool unit_diagonal_;
};

}  // namespace

mx::array solve(const Operand& a, const mx::array& b, mx::Stream s) {
  const auto node = std::make_shared<TriangularSolve>(s, a.triangle, /*unit_diagonal=*/false);
  return add_node(node, {a.values, b})[0];
}

mx::array solve_unit(const Operand& a, const mx::array& b, mx::Stream s) {
  const auto node = std::make_shared<TriangularSolve>(s, a.triangle, /*unit_diagonal=*/true);
  return add_node(node, {a.values, b})[0];
}

}  // namespace mlx_cholesky
