// The nodes with which the patch raises on evaluation. They are on a CPU stream, wherever the work
// around them is.

#include <string>

#include "cpu/guards.h"
#include "graph/base_primitive.h"
#include "primitives/primitives.h"

namespace mlx_cholesky {
namespace {

mx::Stream cpu_stream_beside(mx::Stream s) {
  return s.device == mx::Device::cpu ? s : mx::default_stream(mx::Device::cpu);
}

// The inputs are A, and the factor and info of a first try on the `work` stream.
class GuardedFactor : public PlainPrimitive {
 public:
  explicit GuardedFactor(mx::Stream work) : PlainPrimitive(cpu_stream_beside(work)), work_(work) {}

  const char* name() const override { return "GuardedFactor"; }

 private:
  void evaluate(const Arrays& inputs, Arrays& outputs) override {
    cpu::guard_factor(inputs[0], inputs[1], inputs[2], outputs[0], stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override { return {inputs[1].shape()}; }

  Arrays apply(const Arrays& inputs) const override { return {guarded_factor(inputs[0], work_)}; }

  bool is_constant(size_t input) const override { return input > 0; }

  mx::array push_forward(const Arrays&, const Arrays& outputs,
                         const Derivatives& tangents) const override {
    return factor_tangent(outputs[0], *tangents[0], work_);
  }

  Derivatives pull_back(const Arrays& primals, const Arrays& outputs, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    return {factor_gradient(primals[0], outputs[0], cotangent, work_)};
  }

  mx::Stream work_;
};

class GuardedTriangle : public PlainPrimitive {
 public:
  GuardedTriangle(mx::Stream work, std::string_view op)
      : PlainPrimitive(cpu_stream_beside(work)), op_(op) {}

  const char* name() const override { return "GuardedTriangle"; }

 private:
  void evaluate(const Arrays& inputs, Arrays& outputs) override {
    cpu::guard_triangle(op_, inputs[0], outputs[0], stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override { return {square_shape(inputs[0])}; }

  Arrays apply(const Arrays& inputs) const override {
    return {guarded_triangle(op_, inputs[0], stream())};
  }

  mx::array push_forward(const Arrays&, const Arrays&, const Derivatives& tangents) const override {
    return *tangents[0];
  }

  Derivatives pull_back(const Arrays&, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    return {cotangent};
  }

  std::string op_;
};

}  // namespace

mx::array guarded_factor(const mx::array& a, mx::Stream s) {
  const Arrays first = factor(mx::stop_gradient(a, s), /*with_info=*/true, s);
  return make_node(std::make_shared<GuardedFactor>(s), {a, first[0], as_matrices(first[1], s)},
                   a.dtype());
}

mx::array guarded_triangle(std::string_view op, const mx::array& a, mx::Stream s) {
  return make_node(std::make_shared<GuardedTriangle>(s, op), {a}, a.dtype());
}

}  // namespace mlx_cholesky
