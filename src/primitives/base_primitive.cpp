#include "primitives/base_primitive.h"

#include "mlx/ops.h"
#include "primitives/batching.h"
#include "primitives/shapes.h"
#include "primitives/sums.h"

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

  // A trace fixes the axes that a gradient is summed over. Later calls must need the same sums.
  const bool may_change = primals.size() > 1 && is_shapeless(outputs[0], s);
  Arrays gradients;
  for (int argnum : argnums) {
    const mx::array& primal = primals[argnum];
    const mx::array gradient =
        wanted[argnum] ? found.at(argnum).value() : mx::zeros_like(primal, s);
    gradients.push_back(may_change ? checked_like(gradient, primal, outputs[0], s) : gradient);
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
