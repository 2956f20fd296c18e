#include "primitives/sums.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>

#include "mlx/ops.h"
#include "primitives/base_primitive.h"
#include "primitives/masks.h"
#include "primitives/shapes.h"

namespace mlx_cholesky {
namespace {

// MLX may add terms one after another. Up to here, that costs a few roundings.
constexpr int kBlockTerms = 64;
// MLX gives a row one threadgroup, so a few rows that are longer would leave a GPU idle.
constexpr int kLongestRow = 1 << 15;

// A view of the first input, broadcast against the second.
class Spread : public PlainPrimitive {
 public:
  using PlainPrimitive::PlainPrimitive;

  const char* name() const override { return "Spread"; }

 protected:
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

// A gradient, refused unless its primal, the second input, still needs the sums that were traced.
// vmap may map the gradient and not its primal, so the check ends there.
class CheckedGradient : public Spread {
 public:
  CheckedGradient(mx::Stream stream, std::vector<int> summed)
      : Spread(stream), summed_(std::move(summed)) {}

  const char* name() const override { return "CheckedGradient"; }

 private:
  Shapes result_shapes(const Arrays& inputs) const override {
    const mx::array& primal = inputs[1];
    const auto is_shared = [&](int axis) { return primal.shape(axis) == 1; };
    if (inputs[0].shape() != primal.shape() || !std::ranges::all_of(summed_, is_shared)) {
      refuse_operands("This gradient was compiled without shapes, for arguments that broadcast ",
                      "along other axes than one with shape ", primal.shape(), " does now.");
    }
    return {primal.shape()};
  }

  std::vector<int> summed_;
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
  const auto ones = spread(mx::array(1.0, x.dtype()), row_numbers(transposed(rows, s), s), s);
  const auto sums = multiply({rows}, {ones}, Triangle::kFull, s);
  return mx::swapaxes(mx::swapaxes(sums, longest, -2, s), axis, -1, s);
}

using Reduction = mx::array (*)(const mx::array&, int axis, bool keepdims, mx::StreamOrDevice);

// Whole blocks are reduced, then their results, and what is left over joins last.
mx::array reduce_in_tree(Reduction reduce, Elementwise join, int block, const mx::array& x,
                         int axis, mx::Stream s) {
  const int terms = x.shape(axis), blocks = terms / block;
  if (terms <= block) return reduce(x, axis, /*keepdims=*/true, s);
  const auto range = [&](int first, int last) {
    mx::Shape start(x.ndim(), 0), stop = x.shape();
    start.end()[axis] = first;
    stop.end()[axis] = last;
    return mx::slice(x, std::move(start), std::move(stop), s);
  };
  const auto whole = mx::unflatten(range(0, blocks * block), axis, {blocks, block}, s);
  const auto total =
      reduce_in_tree(reduce, join, block, reduce(whole, axis, /*keepdims=*/false, s), axis, s);
  if (terms % block == 0) return total;
  return join(total, reduce(range(blocks * block, terms), axis, /*keepdims=*/true, s), s);
}

}  // namespace

mx::array sum_along(const mx::array& x, int axis, mx::Stream s) {
  if (is_shapeless(x, s)) return sum_by_product(x, axis, s);
  return reduce_in_tree(mx::sum, mx::add, kBlockTerms, x, axis, s);
}

// Without shapes the axis may come to have length one, over which MLX's reductions corrupt memory.
mx::array any_along(const mx::array& x, int axis, mx::Stream s) {
  const auto values = mx::stop_gradient(x, s);
  if (!is_shapeless(x, s))
    return reduce_in_tree(mx::any, mx::logical_or, kLongestRow, values, axis, s);
  const auto ones = mx::astype(mx::not_equal(values, mx::array(0, x.dtype()), s), mx::float32, s);
  return mx::greater(sum_by_product(ones, axis, s), mx::array(0.0f), s);
}

mx::array sum_to(const mx::array& x, const mx::Shape& shape, mx::Stream s) {
  const int ndim = static_cast<int>(x.ndim());
  const int missing = ndim - static_cast<int>(shape.size());
  std::vector<int> axes;
  for (int axis = 0; axis < ndim; ++axis) {
    if (axis < missing || shape[axis - missing] != x.shape(axis)) axes.push_back(axis - ndim);
  }
  // The longest first, which leaves the least in between.
  std::ranges::stable_sort(axes, std::greater(), [&](int axis) { return x.shape(axis); });
  mx::array total = x;
  for (int axis : axes) total = sum_along(total, axis, s);
  std::vector<int> leading(missing);
  std::iota(leading.begin(), leading.end(), 0);
  return missing == 0 ? total : mx::squeeze(total, leading, s);
}

mx::array spread(const mx::array& x, const mx::array& other, mx::Stream s) {
  if (is_shapeless(x, s)) return view_against(x, other, s);
  const mx::Shape shape = mx::broadcast_shapes(x.shape(), other.shape());
  if (shape == x.shape()) return x;
  // A stand-in, so that `other` need not be evaluated.
  return view_against(x, mx::broadcast_to(mx::array(false), shape, s), s);
}

mx::array combine(Elementwise op, const mx::array& a, const mx::array& b, mx::Stream s) {
  return is_shapeless(a, s) ? op(spread(a, b, s), spread(b, a, s), s) : op(a, b, s);
}

mx::array checked_like(const mx::array& gradient, const mx::array& primal, const mx::array& result,
                       mx::Stream s) {
  std::vector<int> summed;
  for (int axis = -3; axis >= -static_cast<int>(std::min(primal.ndim(), result.ndim())); --axis) {
    if (primal.shape(axis) != result.shape(axis)) summed.push_back(axis);
  }
  return make_node(std::make_shared<CheckedGradient>(s, std::move(summed)),
                   {gradient, mx::stop_gradient(primal, s)}, gradient.dtype());
}

}  // namespace mlx_cholesky
