#include "graph/base_primitive.h"

#include <algorithm>

namespace mlx_cholesky {
namespace {

mx::array conformed(const mx::array& derivative, const mx::array& primal, mx::Stream s) {
  if (derivative.shape() != primal.shape() || derivative.dtype() == mx::complex64) {
    refuse_operands("A tangent or cotangent must be real, with the shape ", primal.shape(),
                    ". Received ", derivative.dtype(), " with shape ", derivative.shape(), ".");
  }
  const bool needs_cpu = derivative.dtype() == mx::float64 && s.device == mx::Device::gpu;
  return mx::astype(derivative, primal.dtype(),
                    needs_cpu ? mx::default_stream(mx::Device::cpu) : s);
}

// The identity on a gradient in a shapeless trace, which has fixed the axes that it is summed over.
// It refuses a later call whose primal, the second input, needs other sums.
class CheckedGradient : public PlainPrimitive {
 public:
  CheckedGradient(mx::Stream stream, const mx::array& primal, const mx::array& result)
      : PlainPrimitive(stream) {
    for (int axis = -3; axis >= -std::min(rank(primal), rank(result)); --axis) {
      if (primal.shape(axis) != result.shape(axis)) summed_.push_back(axis);
    }
  }

  const char* name() const override { return "CheckedGradient"; }

 private:
  void evaluate(const Arrays& inputs, Arrays& outputs) override {
    outputs[0].copy_shared_buffer(inputs[0]);
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    const mx::array& primal = inputs[1];
    const auto is_shared = [&](int axis) { return primal.shape(axis) == 1; };
    if (inputs[0].shape() != primal.shape() || !std::ranges::all_of(summed_, is_shared)) {
      refuse_operands("This gradient was compiled without shapes, for arguments that broadcast ",
                      "along other axes than one with shape ", primal.shape(), " does now.");
    }
    return {primal.shape()};
  }

  // vmap may map the gradient and not its primal, so the check ends there.
  Arrays apply(const Arrays& x) const override {
    return {mx::broadcast_to(x[0], mx::broadcast_shapes(x[0].shape(), x[1].shape()), stream())};
  }

  bool is_constant(size_t input) const override { return input > 0; }

  mx::array push_forward(const Arrays&, const Arrays&, const Derivatives& tangents) const override {
    return *tangents[0];
  }

  Derivatives pull_back(const Arrays&, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    return {cotangent};
  }

  std::vector<int> summed_;
};

}  // namespace

Shapes BasePrimitive::output_shapes(const Arrays& inputs) {
  Shapes shapes = result_shapes(inputs);
  for (const mx::Shape& shape : shapes) check_size(shape);
  return shapes;
}

// Constant outputs get zeros: MLX's own primitives expect a tangent for each input on their tape.
Arrays BasePrimitive::jvp(const Arrays& primals, const Arrays& tangents,
                          const std::vector<int>& argnums) {
  const gpu::SettingsScope scope(settings_);
  Derivatives given(primals.size());
  bool varies = false;
  for (size_t i = 0; i < argnums.size(); ++i) {
    if (is_constant(argnums[i])) continue;
    given[argnums[i]] = conformed(tangents[i], primals[argnums[i]], stream());
    varies = true;
  }
  const Arrays outputs = apply(primals);
  Arrays results;
  if (varies) results.push_back(push_forward(primals, outputs, given));
  while (results.size() < outputs.size()) {
    results.push_back(mx::zeros_like(outputs[results.size()], stream()));
  }
  return results;
}

Arrays BasePrimitive::vjp(const Arrays& primals, const Arrays& cotangents,
                          const std::vector<int>& argnums, const Arrays& outputs) {
  const gpu::SettingsScope scope(settings_);
  const mx::Stream s = stream();
  std::vector<bool> wanted(primals.size());
  for (int argnum : argnums) wanted[argnum] = !is_constant(argnum);
  const Derivatives found =
      pull_back(primals, outputs, conformed(cotangents[0], outputs[0], s), wanted);

  const bool may_change = primals.size() > 1 && is_shapeless(outputs[0], s);
  Arrays gradients;
  for (int argnum : argnums) {
    const mx::array& primal = primals[argnum];
    gradients.push_back(wanted[argnum] ? found.at(argnum).value() : mx::zeros_like(primal, s));
    if (!may_change) continue;
    gradients.back() = make_node(std::make_shared<CheckedGradient>(s, primal, outputs[0]),
                                 {gradients.back(), mx::stop_gradient(primal, s)}, primal.dtype());
  }
  return gradients;
}

std::pair<Arrays, std::vector<int>> BasePrimitive::vmap(const Arrays& inputs,
                                                        const std::vector<int>& axes) {
  const gpu::SettingsScope scope(settings_);
  const auto [aligned, axis] = align_mapped_axes(inputs, axes, stream());
  const Arrays outputs = apply(aligned);
  return {outputs, std::vector<int>(outputs.size(), axis)};
}

mx::array make_node(const std::shared_ptr<BasePrimitive>& node, Arrays inputs, mx::Dtype dtype) {
  mx::Shape shape = node->output_shapes(inputs)[0];
  return {std::move(shape), dtype, node, std::move(inputs)};
}

void evaluate_like(mx::array model, const Arrays& inputs, Arrays& outputs) {
  const std::shared_ptr<mx::Primitive> primitive = model.primitive_ptr();
  model.detach();  // its hold on the inputs would keep their buffers from being taken over
  if (primitive->device() == mx::Device::gpu) {
    primitive->eval_gpu(inputs, outputs);
  } else {
    primitive->eval_cpu(inputs, outputs);
  }
}

void share_broadcast(const mx::array& x, mx::array& view, mx::Stream s) {
  if (x.shape() == view.shape()) return view.copy_shared_buffer(x);
  Arrays outputs{view};
  evaluate_like(mx::broadcast_to(x, view.shape(), s), {x}, outputs);
}

// mx::vjp skips an output that comes straight from stop_gradient, and then pairs later outputs with
// the wrong cotangents. The copy prevents that, and moves no data.
mx::array as_constant(const mx::array& x, mx::Stream s) {
  return mx::copy(mx::stop_gradient(x, s), s);
}

}  // namespace mlx_cholesky
