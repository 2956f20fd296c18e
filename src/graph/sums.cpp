#include "graph/sums.h"

#include <algorithm>
#include <functional>

#include "graph/matrix_primitive.h"

namespace mlx_cholesky {
namespace {

// MLX may add terms one after another. Up to here, that costs a few roundings.
constexpr int kBlockTerms = 64;

// A view of the first input, broadcast against the second.
class Spread : public PlainPrimitive {
 public:
  using PlainPrimitive::PlainPrimitive;

  const char* name() const override { return "Spread"; }

 private:
  void evaluate(const Arrays& inputs, Arrays& outputs) override {
    share_broadcast(inputs[0], outputs[0], stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    return {mx::broadcast_shapes(inputs[0].shape(), inputs[1].shape())};
  }

  Arrays apply(const Arrays& inputs) const override {
    return {spread(inputs[0], inputs[1], stream())};
  }

  bool is_constant(size_t input) const override { return input > 0; }

  mx::array push_forward(const Arrays& primals, const Arrays&,
                         const Derivatives& tangents) const override {
    return spread(*tangents[0], primals[1], stream());
  }

  Derivatives pull_back(const Arrays& primals, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    return {sum_like(cotangent, primals[0], stream())};
  }
};

// The first input times a column of ones, which is a view of the second input's one entry.
class RowSums : public MatrixPrimitive {
 public:
  using MatrixPrimitive::MatrixPrimitive;

  const char* name() const override { return "RowSums"; }

  void eval_kernels(const Arrays& in, Arrays& out) override { run(gpu::multiply, in, out[0]); }

 private:
  void eval_lapack(const Arrays& in, Arrays& out) override { run(cpu::multiply, in, out[0]); }

  void run(decltype(cpu::multiply)* multiply, const Arrays& inputs, mx::array& sums) {
    mx::array ones({inputs[0].shape(-1), 1}, sums.dtype(), nullptr, {});
    ones.copy_shared_buffer(inputs[1], {0, 0}, {}, 1);
    ones.set_status(mx::array::Status::evaluated);
    multiply(inputs[0], Triangle::kFull, ones, Triangle::kFull, sums, Triangle::kFull, stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    return {stack_shape(inputs, inputs[0].shape(-2), 1)};
  }

  Arrays apply(const Arrays& inputs) const override {
    return add_node(std::make_shared<RowSums>(stream()), inputs);
  }

  bool is_constant(size_t input) const override { return input > 0; }

  mx::array push_forward(const Arrays& primals, const Arrays&,
                         const Derivatives& tangents) const override {
    return apply({*tangents[0], primals[1]})[0];
  }

  Derivatives pull_back(const Arrays& primals, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    return {spread(cotangent, primals[0], stream())};
  }
};

mx::array view_against(const mx::array& x, const mx::array& other, mx::Stream s) {
  return make_node(std::make_shared<Spread>(s), {x, mx::stop_gradient(other, s)}, x.dtype());
}

// A product with a column of ones, which records no size. The longest other axis makes its rows.
mx::array sum_by_product(const mx::array& x, int axis, mx::Stream s) {
  const auto terms_last = mx::swapaxes(x, axis, -1, s);
  const mx::Shape& shape = terms_last.shape();
  const auto longest =
      static_cast<int>(std::max_element(shape.begin(), shape.end() - 1) - shape.begin());
  const auto rows = mx::swapaxes(terms_last, longest, -2, s);
  return mx::swapaxes(mx::swapaxes(row_sums(rows, s), longest, -2, s), axis, -1, s);
}

// Whole blocks are summed, then their sums, and what is left over joins last.
mx::array sum_in_tree(const mx::array& x, int axis, mx::Stream s) {
  const int terms = x.shape(axis), blocks = terms / kBlockTerms;
  if (terms <= kBlockTerms) return mx::sum(x, axis, /*keepdims=*/true, s);
  const auto range = [&](int first, int last) {
    mx::Shape start(x.ndim(), 0), stop = x.shape();
    start.end()[axis] = first;
    stop.end()[axis] = last;
    return mx::slice(x, std::move(start), std::move(stop), s);
  };
  const auto whole = mx::unflatten(range(0, blocks * kBlockTerms), axis, {blocks, kBlockTerms}, s);
  const auto total = sum_in_tree(mx::sum(whole, axis, /*keepdims=*/false, s), axis, s);
  if (terms % kBlockTerms == 0) return total;
  return mx::add(total, sum_in_tree(range(blocks * kBlockTerms, terms), axis, s), s);
}

}  // namespace

mx::array row_sums(const mx::array& x, mx::Stream s) {
  return add_node(std::make_shared<RowSums>(s), {x, one_entry(1, x.dtype())})[0];
}

mx::array sum_along(const mx::array& x, int axis, mx::Stream s) {
  if (is_shapeless(x, s)) return sum_by_product(x, axis, s);
  return sum_in_tree(x, axis, s);
}

// Without shapes the axis may come to have length one, over which MLX's reductions corrupt memory.
mx::array any_along(const mx::array& x, int axis, mx::Stream s) {
  const auto values = mx::stop_gradient(x, s);
  if (!is_shapeless(x, s)) return mx::any(values, axis, /*keepdims=*/true, s);
  const auto ones = mx::astype(mx::not_equal(values, mx::array(0, x.dtype()), s), mx::float32, s);
  return mx::greater(sum_by_product(ones, axis, s), mx::array(0.0f), s);
}

mx::array sum_to(const mx::array& x, const mx::Shape& shape, mx::Stream s) {
  const int ndim = rank(x);
  const int missing = ndim - static_cast<int>(shape.size());
  std::vector<int> axes;
  for (int axis = 0; axis < ndim; ++axis) {
    if (axis < missing || shape[axis - missing] != x.shape(axis)) axes.push_back(axis - ndim);
  }
  // The longest first, which leaves the least in between.
  std::ranges::stable_sort(axes, std::greater(), [&](int axis) { return x.shape(axis); });
  mx::array total = x;
  for (int axis : axes) total = sum_along(total, axis, s);
  return without_axes(total, 0, missing, s);
}

mx::array spread(const mx::array& x, const mx::array& other, mx::Stream s) {
  if (is_shapeless(x, s)) return view_against(x, other, s);
  const mx::Shape shape = mx::broadcast_shapes(x.shape(), other.shape());
  if (shape == x.shape()) return x;
  // A stand-in, so that `other` need not be evaluated.
  return view_against(x, mx::broadcast_to(mx::array(false), shape, s), s);
}

// The gradient of MLX's broadcast squeezes all the missing axes at once, so none may be missing.
mx::array combine(Elementwise op, const mx::array& a, const mx::array& b, mx::Stream s) {
  if (is_shapeless(a, s)) return op(spread(a, b, s), spread(b, a, s), s);
  return op(with_axes(a, 0, rank(b) - rank(a), s), with_axes(b, 0, rank(a) - rank(b), s), s);
}

}  // namespace mlx_cholesky
