// F F^T ~ A, with diagonal pivoting.
//
// The derivatives hold the pivots fixed, and take A to be symmetric. Let E's columns be the unit
// vectors of the pivots. Then T = E^T F is the Cholesky factor of E^T A E, and F = A E T^-T. Past
// the rank, E's columns are zero and T is the identity, so no shape depends on the rank.
#include <algorithm>

#include "graph/matrix_primitive.h"
#include "graph/unused.h"
#include "primitives/primitives.h"

namespace mlx_cholesky {
namespace {

struct Selection {
  Operand e;
  Operand t;
};

Selection selection(const Arrays& outputs, mx::Stream s) {
  const mx::array& f = outputs[0];
  const auto pivots = mx::expand_dims(mx::stop_gradient(outputs[1], s), -2, s);
  const Operand e{mx::astype(combine(mx::equal, row_numbers(f, s), pivots, s), f.dtype(), s)};
  const auto unused = mx::astype(mx::less(transposed(pivots, s), mx::array(0), s), f.dtype(), s);
  const auto t =
      add_product(diagonal_matrix(unused, s), 1, transposed(e, s), {f}, Triangle::kLower, s);
  return {e, {t, Triangle::kLower}};
}

class PivotedCholesky : public MatrixPrimitive {
 public:
  PivotedCholesky(mx::Stream stream, int max_rank, double tol)
      : MatrixPrimitive(stream), max_rank_(max_rank), tol_(tol) {}

  const char* name() const override { return "PivotedCholesky"; }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    gpu::pivoted(inputs[0], tol_, outputs[0], outputs[1], outputs[2], stream());
  }

 private:
  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    cpu::pivoted(inputs[0], tol_, outputs[0], outputs[1], outputs[2], stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    mx::Shape factor = square_shape(inputs[0]);
    check_size(factor);
    factor.back() = std::min(factor.back(), max_rank_);
    mx::Shape pivots = batch_shape(inputs[0]);
    pivots.push_back(factor.back());
    return {factor, pivots, batch_shape(inputs[0])};
  }

  Arrays apply(const Arrays& inputs) const override {
    return factor_with_pivots(inputs[0], max_rank_, tol_, stream());
  }

  // dF = Y - F lower_half(T^-1 E^T Y)^T, where Y = dA E T^-T.
  mx::array push_forward(const Arrays&, const Arrays& outputs,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    const auto [e, t] = selection(outputs, s);
    const Operand et = transposed(e, s);
    const auto rows = multiply(et, {plus_transpose(*tangents[0], s)}, Triangle::kFull, s);
    const auto y = transposed(solve(t, scaled(rows, 0.5, s), s), s);
    const Operand m = lower_half(solve(t, multiply(et, {y}, Triangle::kFull, s), s), s);
    return add_product(y, -1, {outputs[0]}, transposed(m, s), Triangle::kFull, s);
  }

  // A' = (E Z + (E Z)^T) / 2, where Z = T^-T Y'^T and Y' = F' - E T^-T lower_half(F'^T F).
  Derivatives pull_back(const Arrays&, const Arrays& outputs, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    const mx::Stream s = stream();
    const auto [e, t] = selection(outputs, s);
    const Operand tt = transposed(t, s);
    // Columns past the rank are constant, and their cotangent may be 1 / 0.
    const auto pivots = mx::expand_dims(mx::stop_gradient(outputs[1], s), -2, s);
    const auto g = keep(mx::greater_equal(pivots, mx::array(0), s), cotangent, s);
    const auto m = lower_half(multiply({transposed(g, s)}, {outputs[0]}, Triangle::kLower, s), s);
    const auto y = add_product(g, -1, e, {solve(tt, m.values, s)}, Triangle::kFull, s);
    const Operand z{
        share_of(is_used(cotangent, s), scaled(solve(tt, transposed(y, s), s), 0.5, s), s)};
    const auto half = multiply(e, z, Triangle::kLower, s);
    return {add_product(half, 1, transposed(z, s), transposed(e, s), Triangle::kMirrored, s)};
  }

  int max_rank_;
  double tol_;
};

}  // namespace

Arrays factor_with_pivots(const mx::array& a, int max_rank, double tol, mx::Stream s) {
  return add_node(std::make_shared<PivotedCholesky>(s, max_rank, tol), {a}, {mx::int32, mx::int32});
}

}  // namespace mlx_cholesky
