#include "graph/matrix_primitive.h"

#include <algorithm>

#include "mlx/transforms.h"

namespace mlx_cholesky {
namespace {

// The batch axes of the result, counted from the end, along which no input varies.
std::vector<int> repeated_axes(const Arrays& inputs, const mx::array& result) {
  std::vector<int> axes;
  for (int axis = -3; axis >= -static_cast<int>(result.ndim()); --axis) {
    const auto varies = [axis](const mx::array& x) {
      return -axis <= static_cast<int>(x.ndim()) && x.shape(axis) > 1 && x.strides(axis) != 0;
    };
    if (result.shape(axis) > 1 && std::ranges::none_of(inputs, varies)) axes.push_back(axis);
  }
  return axes;
}

// An array without memory, like `x` but with length one along `axes`, counted from `end`.
mx::array without_repeats(const mx::array& x, const std::vector<int>& axes, size_t end) {
  mx::Shape shape = x.shape();
  for (const int axis : axes) {
    if (static_cast<int>(end) + axis >= 0) shape[end + axis] = 1;
  }
  return {std::move(shape), x.dtype(), x.primitive_ptr(), {}};
}

}  // namespace

void MatrixPrimitive::eval_cpu(const Arrays& inputs, Arrays& outputs) {
  evaluate(inputs, outputs, /*on_kernels=*/gpu::emulated() && outputs[0].dtype() == mx::float32);
}

void MatrixPrimitive::eval_gpu(const Arrays& inputs, Arrays& outputs) {
  evaluate(inputs, outputs, /*on_kernels=*/true);
}

bool MatrixPrimitive::is_equivalent(const Primitive& other) const {
  return merges_with(other) && settings_ == static_cast<const MatrixPrimitive&>(other).settings_;
}

void MatrixPrimitive::evaluate(const Arrays& inputs, Arrays& outputs, bool on_kernels) {
  const gpu::SettingsScope scope(settings_);
  const auto run = on_kernels ? &MatrixPrimitive::eval_kernels : &MatrixPrimitive::eval_lapack;
  const std::vector<int> axes = repeated_axes(inputs, outputs[0]);
  if (axes.empty() || outputs[0].size() == 0) return (this->*run)(inputs, outputs);

  Arrays distinct, results;
  for (const mx::array& x : inputs) {
    distinct.push_back(without_repeats(x, axes, x.ndim()));
    distinct.back().copy_shared_buffer(x, x.strides(), {}, x.data_size());
    distinct.back().set_status(mx::array::Status::evaluated);
  }
  for (const mx::array& y : outputs) results.push_back(without_repeats(y, axes, outputs[0].ndim()));
  (this->*run)(distinct, results);
  for (size_t i = 0; i < outputs.size(); ++i) share_broadcast(results[i], outputs[i], stream());
}

mx::array FusedPrimitive::push_forward(const Arrays& primals, const Arrays&,
                                       const Derivatives& tangents) const {
  Arrays changes;
  for (size_t i = 0; i < primals.size(); ++i) {
    changes.push_back(tangents[i].value_or(mx::zeros_like(primals[i], stream())));
  }
  return mx::jvp([this](const Arrays& x) { return Arrays{composed(x)}; }, primals, changes)
      .second[0];
}

Derivatives FusedPrimitive::pull_back(const Arrays& primals, const Arrays&,
                                      const mx::array& cotangent, const std::vector<bool>&) const {
  const Arrays gradients =
      mx::vjp([this](const Arrays& x) { return Arrays{composed(x)}; }, primals, Arrays{cotangent})
          .second;
  return {gradients.begin(), gradients.end()};
}

}  // namespace mlx_cholesky
