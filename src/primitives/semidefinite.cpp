// The patch's second try at a factorization. It runs on a CPU stream, wherever the first one did.
#include "cpu/cpu.h"
#include "graph/base_primitive.h"
#include "primitives/primitives.h"

namespace mlx_cholesky {
namespace {

// The inputs are A, and the factor and info of the first try. Derivatives run on the `work` stream.
class RetriedFactor : public PlainPrimitive {
 public:
  RetriedFactor(mx::Stream cpu, mx::Stream work) : PlainPrimitive(cpu), work_(work) {}

  const char* name() const override { return "RetriedFactor"; }

 private:
  void evaluate(const Arrays& inputs, Arrays& outputs) override {
    for (size_t i : {0, 1}) outputs[i].copy_shared_buffer(inputs[i + 1]);
    cpu::retry_factor(inputs[0], outputs[0], outputs[1], stream());
  }

  Shapes result_shapes(const Arrays& x) const override { return {x[1].shape(), x[2].shape()}; }

  Arrays apply(const Arrays& x) const override { return retry_factor(x, work_, stream()); }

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

}  // namespace

Arrays retry_factor(const Arrays& first, mx::Stream work, mx::Stream cpu) {
  const auto node = std::make_shared<RetriedFactor>(cpu, work);
  return mx::array::make_arrays(node->output_shapes(first), {first[0].dtype(), mx::int32}, node,
                                {first[0], mx::stop_gradient(first[1], cpu), first[2]});
}

}  // namespace mlx_cholesky
