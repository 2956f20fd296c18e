// |L^-1 (x - mean)|^2 for many points, without a vector for each.
#include <memory>

#include "cpu/cpu.h"
#include "primitives/batching.h"
#include "primitives/shapes.h"

namespace mlx_cholesky {
namespace {

// The inputs are L, the points and their means. It serves as the value of a closed form.
class Distances : public MatrixPrimitive {
 public:
  using MatrixPrimitive::MatrixPrimitive;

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

  bool is_constant(size_t) const override { return true; }

  mx::array push_forward(const Arrays&, const Arrays&, const Derivatives&) const override {
    throw std::logic_error("[mlx_cholesky] Distances has no tangent.");
  }

  Derivatives pull_back(const Arrays&, const Arrays&, const mx::array&,
                        const std::vector<bool>&) const override {
    return {};
  }
};

}  // namespace

mx::array squared_distances(const mx::array& l, const mx::array& x, const mx::array& mean,
                            mx::Stream s) {
  return add_node(std::make_shared<Distances>(s), {l, x, mean})[0];
}

}  // namespace mlx_cholesky
