// R R^T = L L^T + sign V V^T, where L may be missing.
//
// The derivatives never form that sum, which would square the condition number. They use
// [Q_L Q_V] = R^-1 [L V], whose rows are orthonormal in an update.

#include "graph/matrix_primitive.h"
#include "graph/unused.h"
#include "primitives/columns.h"

namespace mlx_cholesky {
namespace {

// The inputs are V and perhaps L.
class Update : public MatrixPrimitive {
 public:
  Update(mx::Stream stream, bool downdate) : MatrixPrimitive(stream), downdate_(downdate) {}

  const char* name() const override { return "CholeskyUpdate"; }

  bool merges_with(const Primitive& other) const override {
    return downdate_ == static_cast<const Update&>(other).downdate_;
  }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    gpu::update(old_factor(inputs), inputs[0], downdate_, outputs[0], stream());
  }

 private:
  static const mx::array* old_factor(const Arrays& inputs) {
    return inputs.size() == 2 ? &inputs[1] : nullptr;
  }

  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    cpu::update(old_factor(inputs), inputs[0], downdate_, outputs[0], stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    const int n = inputs[0].shape(-2);
    if (const auto* l = old_factor(inputs)) check_fit(square_shape(*l).back() == n, *l, inputs[0]);
    return {stack_shape(inputs, n, n)};
  }

  Arrays apply(const Arrays& inputs) const override {
    const auto l = old_factor(inputs) ? std::optional(inputs[1]) : std::nullopt;
    return {update(l, inputs[0], downdate_, stream())};
  }

  // sign Q_V for the first input, and Q_L for the second.
  Operand signed_q(const Columns& r, const Arrays& primals, size_t input) const {
    const mx::Stream s = stream();
    if (input == 1)
      return {solve(r.regular, dense({primals[1], Triangle::kLower}, s), s), Triangle::kLower};
    const auto q = solve(r.regular, downdate_ ? mx::negative(primals[0], s) : primals[0], s);
    return {r.filled ? keep(*r.filled, q, s) : q};
  }

  Columns columns(const Arrays& primals, const mx::array& r) const {
    return old_factor(primals) ? all_columns(r, stream()) : filled_columns(r, primals[0], stream());
  }

  // dR = R (H * (X + X^T)), where X = R^-1 dL Q_L^T + sign R^-1 dV Q_V^T, and H takes the lower
  // half.
  mx::array push_forward(const Arrays& primals, const Arrays& outputs,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    const Columns r = columns(primals, outputs[0]);
    std::optional<mx::array> x;
    for (size_t input = 0; input < primals.size(); ++input) {
      if (!tangents[input]) continue;
      const Operand q = signed_q(r, primals, input);
      const Operand change{solve(r.regular, dense({*tangents[input], q.triangle}, s), s),
                           q.triangle};
      x = x ? add_product(*x, 1, change, transposed(q, s), Triangle::kFull, s)
            : multiply(change, transposed(q, s), Triangle::kFull, s);
    }
    return multiply(r.regular, r.half(plus_transpose(*x, s), s), r.tangent_triangle(), s);
  }

  // V' = sign R^-T P Q_V, and L' is the lower triangle of R^-T P Q_L, where P is H * (R^T R') plus
  // its transpose.
  Derivatives pull_back(const Arrays& primals, const Arrays& outputs, const mx::array& cotangent,
                        const std::vector<bool>& wanted) const override {
    const mx::Stream s = stream();
    const Columns r = columns(primals, outputs[0]);
    const Operand rt = transposed(r.regular, s);
    const auto p =
        r.filled
            ? plus_transpose(
                  r.half(multiply(rt, {keep(r.varies(s), cotangent, s)}, Triangle::kFull, s), s)
                      .values,
                  s)
            : multiply(rt, {cotangent, Triangle::kLower}, Triangle::kMirrored, s);
    const auto used = is_used(cotangent, s);
    Derivatives gradients(primals.size());
    for (size_t input = 0; input < primals.size(); ++input) {
      if (!wanted[input]) continue;
      const Operand q = signed_q(r, primals, input);
      const auto each = share_of(used, solve(rt, multiply({p}, q, q.triangle, s), s), s);
      gradients[input] = dense({sum_like(each, primals[input], s), q.triangle}, s);
    }
    return gradients;
  }

  bool downdate_;
};

}  // namespace

mx::array update(const std::optional<mx::array>& l, const mx::array& v, bool downdate,
                 mx::Stream s) {
  return add_node(std::make_shared<Update>(s, downdate), l ? Arrays{v, *l} : Arrays{v})[0];
}

}  // namespace mlx_cholesky
