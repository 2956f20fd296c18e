// C = A B and C = S + sign A B at full precision, skipping the work that triangular operands and
// results make zero.

#include "graph/matrix_primitive.h"
#include "graph/unused.h"
#include "primitives/primitives.h"

namespace mlx_cholesky {
namespace {

// The inputs are A, B and perhaps S. Without S, the sign is 1.
class Product : public MatrixPrimitive {
 public:
  Product(mx::Stream stream, int sign, Triangle a_triangle, Triangle b_triangle,
          Triangle c_triangle)
      : MatrixPrimitive(stream),
        sign_(sign),
        a_triangle_(a_triangle),
        b_triangle_(b_triangle),
        c_triangle_(c_triangle) {}

  const char* name() const override { return "TriangularProduct"; }

  bool merges_with(const Primitive& other) const override {
    const auto& that = static_cast<const Product&>(other);
    return sign_ == that.sign_ && a_triangle_ == that.a_triangle_ &&
           b_triangle_ == that.b_triangle_ && c_triangle_ == that.c_triangle_;
  }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    compute(inputs, outputs[0], gpu::multiply, gpu::add_product);
  }

 private:
  static bool has_addend(const Arrays& inputs) { return inputs.size() == 3; }

  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    compute(inputs, outputs[0], cpu::multiply, cpu::add_product);
  }

  void compute(const Arrays& inputs, mx::array& c, decltype(cpu::multiply)* multiply,
               decltype(cpu::add_product)* add_product) {
    if (has_addend(inputs)) {
      add_product(inputs[2], sign_, inputs[0], a_triangle_, inputs[1], b_triangle_, c, c_triangle_,
                  stream());
    } else {
      multiply(inputs[0], a_triangle_, inputs[1], b_triangle_, c, c_triangle_, stream());
    }
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    const mx::array &a = inputs[0], &b = inputs[1];
    const int rows = a.shape(-2), columns = b.shape(-1);
    if (a_triangle_ != Triangle::kFull) square_shape(a);
    if (b_triangle_ != Triangle::kFull) square_shape(b);
    check_fit(a.shape(-1) == b.shape(-2) && (c_triangle_ == Triangle::kFull || rows == columns), a,
              b);
    if (has_addend(inputs)) {
      check_fit(inputs[2].shape(-2) == rows, inputs[2], a);
      check_fit(inputs[2].shape(-1) == columns, inputs[2], b);
    }
    return {stack_shape(inputs, rows, columns)};
  }

  mx::array onto(const std::optional<mx::array>& addend, const mx::array& a,
                 const mx::array& b) const {
    return addend ? add_product(*addend, sign_, {a, a_triangle_}, {b, b_triangle_}, c_triangle_,
                                stream())
                  : multiply({a, a_triangle_}, {b, b_triangle_}, c_triangle_, stream());
  }

  Arrays apply(const Arrays& inputs) const override {
    const auto addend = has_addend(inputs) ? std::optional(inputs[2]) : std::nullopt;
    return {onto(addend, inputs[0], inputs[1])};
  }

  // dC = dS + sign (dA B + A dB)
  mx::array push_forward(const Arrays& primals, const Arrays& outputs,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    std::optional<mx::array> sum;
    if (has_addend(primals)) sum = tangents[2] ? *tangents[2] : mx::zeros_like(primals[2], s);
    if (tangents[0]) sum = onto(sum, *tangents[0], primals[1]);
    if (tangents[1]) sum = onto(sum, primals[0], *tangents[1]);
    if (tangents[0] || tangents[1]) return *sum;

    const auto triangle = c_triangle_ == Triangle::kMirrored
                              ? plus_transpose(dense(lower_half(*sum, s), s), s)
                              : dense({*sum, c_triangle_}, s);
    return spread(triangle, outputs[0], s);
  }

  // S' is G, A' is A's triangle of sign G B^T, and B' is B's triangle of sign A^T G. G is C's
  // triangle of C'; where C is mirrored, each entry below the diagonal also collects the cotangent
  // of its image.
  Derivatives pull_back(const Arrays& primals, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>& wanted) const override {
    const mx::Stream s = stream();
    const Operand a{primals[0], a_triangle_};
    const Operand b{primals[1], b_triangle_};
    const Operand g = c_triangle_ == Triangle::kMirrored
                          ? lower_half(plus_transpose(cotangent, s), s)
                          : Operand{cotangent, c_triangle_};
    const Operand h{sum_to(g.values, product_shape(a.values, b.values), s), g.triangle};
    const auto with_sign = [&](const mx::array& x) { return sign_ < 0 ? mx::negative(x, s) : x; };
    const auto used = is_used(h.values, s);
    Derivatives gradients(primals.size());
    if (wanted[0]) gradients[0] = with_sign(multiply_like(h, transposed(b, s), a, used, s));
    if (wanted[1]) gradients[1] = with_sign(multiply_like(transposed(a, s), h, b, used, s));
    if (has_addend(primals) && wanted[2]) {
      gradients[2] = dense({sum_like(g.values, primals[2], s), g.triangle}, s);
    }
    return gradients;
  }

  int sign_;
  Triangle a_triangle_;
  Triangle b_triangle_;
  Triangle c_triangle_;
};

// Lays the matrices of `x` side by side, [X_0 X_1 ...], along the batch axes over which a result of
// this shape is summed to give `primal`. The other batch axes are then those of `primal`.
mx::array side_by_side(const Operand& x, const mx::Shape& result, const mx::array& primal,
                       mx::Stream s) {
  const int ndim = static_cast<int>(result.size()), missing = ndim - rank(primal);
  std::vector<int> order, summed;
  for (int axis = 0; axis < ndim - 2; ++axis) {
    const bool is_kept = axis >= missing && primal.shape(axis - missing) == result[axis];
    (is_kept ? order : summed).push_back(axis);
  }
  order.push_back(ndim - 2);
  const int kept = static_cast<int>(order.size());
  order.insert(order.end(), summed.begin(), summed.end());
  order.push_back(ndim - 1);
  const auto whole = with_axes(dense(x, s), 0, ndim - rank(x.values), s);
  auto wide = mx::flatten(mx::transpose(whole, order, s), kept, -1, s);
  for (const int axis : summed) wide = with_axes(wide, axis - missing, axis >= missing, s);
  return wide;
}

bool needs_sum(const Operand& a, const Operand& b, const mx::array& primal) {
  const mx::Shape shape = product_shape(a.values, b.values);
  return mx::Shape(shape.begin(), shape.end() - 2) != batch_shape(primal);
}

}  // namespace

mx::array multiply(const Operand& a, const Operand& b, Triangle result, mx::Stream s) {
  if (result == Triangle::kUpper) {
    return transposed(multiply(transposed(b, s), transposed(a, s), Triangle::kLower, s), s);
  }
  return add_node(std::make_shared<Product>(s, 1, a.triangle, b.triangle, result),
                  {a.values, b.values})[0];
}

mx::array add_product(const mx::array& addend, int sign, const Operand& a, const Operand& b,
                      Triangle result, mx::Stream s) {
  const auto node = std::make_shared<Product>(s, sign, a.triangle, b.triangle, result);
  return add_node(node, {a.values, b.values, addend})[0];
}

// A_0 B_0 + A_1 B_1 + ... = [A_0 A_1 ...] [B_0^T B_1^T ...]^T
std::pair<Operand, Operand> merge_like(const Operand& a, const Operand& b, const mx::array& primal,
                                       mx::Stream s) {
  if (!needs_sum(a, b, primal)) return {a, b};
  const mx::Shape result = product_shape(a.values, b.values);
  return {{side_by_side(a, result, primal, s)},
          {transposed(side_by_side(transposed(b, s), result, primal, s), s)}};
}

mx::array multiply_like(const Operand& a, const Operand& b, const Operand& primal,
                        const mx::array& used, mx::Stream s) {
  if (!needs_sum(a, b, primal.values)) return share_of(used, multiply(a, b, primal.triangle, s), s);
  const auto [left, right] =
      merge_like({share_of(used, a.values, s), a.triangle},
                 {share_of(used, b.values, s), b.triangle}, primal.values, s);
  return multiply(left, right, primal.triangle, s);
}

}  // namespace mlx_cholesky
