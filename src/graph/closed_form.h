// Derivatives in closed form, for a value that other primitives compute.
#pragma once

#include "graph/base_primitive.h"

namespace mlx_cholesky {

// A node's inputs are its function's `Arguments` arguments, and then constants: what the rules
// reuse, such as a factor, and last the value. Rules that use those constants only through other
// closed forms have right derivatives of their own.
template <typename Rules, size_t Arguments>
class ClosedForm : public PlainPrimitive {
 public:
  using PlainPrimitive::PlainPrimitive;

  // Rules that have a `state` must override `apply`, to pass it on.
  static mx::array attach(Arrays inputs, mx::Stream s, auto... state) {
    for (size_t i = Arguments; i < inputs.size(); ++i) inputs[i] = mx::stop_gradient(inputs[i], s);
    const mx::Dtype dtype = inputs.back().dtype();
    return make_node(std::make_shared<Rules>(s, state...), std::move(inputs), dtype);
  }

 protected:
  Shapes result_shapes(const Arrays& inputs) const override { return {inputs.back().shape()}; }

 private:
  void evaluate(const Arrays& inputs, Arrays& outputs) final {
    outputs[0].copy_shared_buffer(inputs.back());
  }

  Arrays apply(const Arrays& inputs) const override { return {attach(inputs, stream())}; }

  bool is_constant(size_t input) const final { return input >= Arguments; }
};

}  // namespace mlx_cholesky
