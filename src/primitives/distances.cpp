// |L^-1 (x - mean)|^2 for many points, without a vector for each.

#include "graph/matrix_primitive.h"
#include "primitives/primitives.h"

namespace mlx_cholesky {
namespace {

// The inputs are L, the points and their means.
class Distances : public ConstantPrimitive {
 public:
  using ConstantPrimitive::ConstantPrimitive;

  const char* name() const override { return "Distances"; }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    gpu::distances(inputs[0], inputs[1], inputs[2], outputs[0], stream());
  }

 private:
  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    cpu::distances(inputs[0], inputs[1], inputs[2], outputs[0], stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    const int n = square_shape(inputs[0]).back();
    const mx::Shape points = mx::broadcast_shapes(inputs[1].shape(), inputs[2].shape());
    check_fit(inputs[1].shape(-2) == n && points.end()[-2] == n, inputs[0], inputs[1]);
    return {stack_shape(inputs, 1, points.back())};
  }

  Arrays apply(const Arrays& inputs) const override {
    return {squared_distances(inputs[0], inputs[1], inputs[2], stream())};
  }
};

}  // namespace

mx::array squared_distances(const mx::array& l, const mx::array& x, const mx::array& mean,
                            mx::Stream s) {
  return add_node(std::make_shared<Distances>(s), {l, x, mean})[0];
}

}  // namespace mlx_cholesky
