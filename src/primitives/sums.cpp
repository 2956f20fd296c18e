#include "primitives/sums.h"

#include <algorithm>
#include <memory>
#include <numeric>

#include "cpu/cpu.h"
#include "mlx/ops.h"
#include "primitives/matrix_primitive.h"
#include "primitives/shapes.h"

namespace mlx_cholesky {
namespace {

// MLX may add terms one after another. Up to here, that costs a few roundings.
constexpr int kMostPlainTerms = 128;

// A long sum is a product with a column of ones. The second input is that one.
class Sum : public MatrixPrimitive {
 public:
  Sum(mx::Stream stream, int axis) : MatrixPrimitive(stream), axis_(axis) {}

  const char* name() const override { return "AccurateSum"; }

  bool is_equivalent(const Primitive& other) const override {
    return axis_ == static_cast<const Sum&>(other).axis_;
  }

  void eval_gpu(const Arrays& inputs, Arrays& outputs) override {
    evaluate(inputs, outputs, gpu::multiply);
  }

 private:
  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    evaluate(inputs, outputs, cpu::multiply);
  }

  void evaluate(const Arrays& inputs, Arrays& outputs, decltype(cpu::multiply)* multiply) {
    const mx::array& x = inputs[0];
    const int terms = x.shape(axis_);

    // The other axes that are not of length one. The longest goes last, to be the product's rows.
    std::vector<int> axes;
    for (int axis = -static_cast<int>(x.ndim()); axis < 0; ++axis) {
      if (axis != axis_ && x.shape(axis) != 1) axes.push_back(axis);
    }
    const auto longest = std::ranges::max_element(axes, {}, [&](int a) { return x.shape(a); });
    if (!axes.empty()) std::iter_swap(longest, axes.end() - 1);

    mx::Shape shape(axes.empty() ? 1 : 0, 1);
    mx::Strides strides(shape.size(), 0);
    for (int axis : axes) {
      shape.push_back(x.shape(axis));
      strides.push_back(x.strides(axis));
    }
    shape.push_back(terms);
    strides.push_back(x.strides(axis_));
    mx::array rows(shape, x.dtype(), nullptr, {});
    rows.copy_shared_buffer(x, strides, {false, false, false}, x.data_size());
    mx::array ones({terms, 1}, x.dtype(), nullptr, {});
    ones.copy_shared_buffer(inputs[1], {0, 0}, {true, false, false}, 1);
    shape.back() = 1;
    mx::array sums(shape, x.dtype(), nullptr, {});
    multiply(rows, Part::kFull, ones, Part::kFull, sums, Part::kFull, stream());

    mx::Strides restored = outputs[0].strides();
    for (size_t i = 0; i < axes.size(); ++i) restored[x.ndim() + axes[i]] = sums.strides()[i];
    const mx::array::Flags flags{true, std::ranges::is_sorted(axes), axes.size() < 2};
    outputs[0].copy_shared_buffer(sums, restored, flags, sums.size());
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    check_size(inputs[0].shape());
    mx::Shape shape = inputs[0].shape();
    shape[shape.size() + axis_] = 1;
    return {shape};
  }

  Arrays apply(const Arrays& inputs) const override {
    return {sum_along(inputs[0], axis_, stream())};
  }

  bool is_constant(size_t input) const override { return input > 0; }

  mx::array push_forward(const Arrays&, const Arrays&, const Derivatives& tangents) const override {
    return sum_along(*tangents[0], axis_, stream());
  }

  Derivatives pull_back(const Arrays& primals, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    return {spread(cotangent, primals[0], stream())};
  }

  int axis_;
};

// A view of the first input. With `exact`, it must need no broadcasting.
class Spread : public PlainPrimitive {
 public:
  Spread(mx::Stream stream, bool exact) : PlainPrimitive(stream), exact_(exact) {}

  const char* name() const override { return exact_ ? "CheckedGradient" : "Spread"; }

 private:
  void evaluate(const Arrays& inputs, Arrays& outputs) override {
    const mx::array& x = inputs[0];
    if (x.shape() == outputs[0].shape()) return outputs[0].copy_shared_buffer(x);
    evaluate_like(mx::broadcast_to(x, outputs[0].shape(), stream()), {x}, outputs);
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    if (exact_ && inputs[0].shape() != inputs[1].shape()) {
      refuse_operands("This gradient was compiled without shapes, for arguments that broadcast ",
                      "along other axes. It would have shape ", inputs[0].shape(), ", not ",
                      inputs[1].shape(), ".");
    }
    return {mx::broadcast_shapes(inputs[0].shape(), inputs[1].shape())};
  }

  // vmap may map the gradient and not its primal, so the check ends here.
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

  bool exact_;
};

mx::array view_against(const mx::array& x, const mx::array& other, bool exact, mx::Stream s) {
  return make_node(std::make_shared<Spread>(s, exact), {x, mx::stop_gradient(other, s)}, x.dtype());
}

}  // namespace

mx::array sum_along(const mx::array& x, int axis, mx::Stream s) {
  const bool is_short = x.shape(axis) <= kMostPlainTerms && !is_shapeless(x, s);
  if (is_short || x.ndim() > gpu::kMaxBatchAxes + 2) return mx::sum(x, axis, /*keepdims=*/true, s);
  return make_node(std::make_shared<Sum>(s, axis), {x, mx::array(1.0, x.dtype())}, x.dtype());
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
  const bool fits = mx::broadcast_shapes(x.shape(), other.shape()) == x.shape();
  return fits && !is_shapeless(x, s) ? x : view_against(x, other, /*exact=*/false, s);
}

mx::array checked_like(const mx::array& gradient, const mx::array& primal, mx::Stream s) {
  return view_against(gradient, primal, /*exact=*/true, s);
}

}  // namespace mlx_cholesky
