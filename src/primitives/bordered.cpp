// The factor [L11 0; L21 L22], put together in one pass.

#include "graph/masks.h"
#include "graph/matrix_primitive.h"
#include "mlx/transforms.h"
#include "primitives/primitives.h"

namespace mlx_cholesky {
namespace {

// The inputs are L11, L21, L22 and perhaps the V that updates L22.
class Bordered : public MatrixPrimitive {
 public:
  using MatrixPrimitive::MatrixPrimitive;

  const char* name() const override { return "Bordered"; }

  bool merges_with(const Primitive&) const override { return true; }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    gpu::border(inputs, outputs[0], stream());
  }

 private:
  static bool has_update(const Arrays& inputs) { return inputs.size() == 4; }

  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    cpu::border(inputs, outputs[0], stream());
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    const int n = square_shape(inputs[0]).back(), m = square_shape(inputs[2]).back();
    check_fit(inputs[1].shape(-1) == n && inputs[1].shape(-2) == m, inputs[0], inputs[1]);
    return {stack_shape(inputs, n + m, n + m)};
  }

  Arrays apply(const Arrays& inputs) const override {
    const auto v = has_update(inputs) ? std::optional(inputs[3]) : std::nullopt;
    return {bordered(inputs[0], inputs[1], inputs[2], v, stream())};
  }

  auto updated() const {
    return [s = stream()](const Arrays& x) { return Arrays{update(x[0], x[1], false, s)}; };
  }

  // The same blocks, side by side. A NaN in the last of them must not spread here.
  mx::array push_forward(const Arrays& primals, const Arrays& outputs,
                         const Derivatives& tangents) const override {
    const mx::Stream s = stream();
    const auto batch = any_along(any_along(outputs[0], -1, s), -2, s);
    Arrays d;
    for (size_t i = 0; i < primals.size(); ++i) {
      d.push_back(tangents[i] ? *tangents[i] : mx::zeros_like(primals[i], s));
    }
    if (has_update(primals))
      d[2] = mx::jvp(updated(), {primals[2], primals[3]}, {d[2], d[3]}).second[0];
    for (mx::array& block : d) block = spread(block, batch, s);
    const auto top = mx::concatenate({d[0], transposed(d[1], s)}, -1, s);
    const auto bottom = mx::concatenate({d[1], d[2]}, -1, s);
    return dense({mx::concatenate({top, bottom}, -2, s), Triangle::kLower}, s);
  }

  Derivatives pull_back(const Arrays& primals, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    const mx::Stream s = stream();
    const std::pair first{0, primals[0].shape(-1)}, second{first.second, cotangent.shape(-1)};
    Arrays blocks{dense({part(cotangent, first, first, s), Triangle::kLower}, s),
                  part(cotangent, second, first, s),
                  dense({part(cotangent, second, second, s), Triangle::kLower}, s)};
    if (has_update(primals)) {
      const Arrays both = mx::vjp(updated(), {primals[2], primals[3]}, Arrays{blocks[2]}).second;
      blocks = {blocks[0], blocks[1], both[0], both[1]};
    }
    Derivatives gradients;
    for (size_t i = 0; i < blocks.size(); ++i)
      gradients.push_back(sum_like(blocks[i], primals[i], s));
    return gradients;
  }
};

}  // namespace

mx::array bordered(const mx::array& l11, const mx::array& l21, const mx::array& l22,
                   const std::optional<mx::array>& v, mx::Stream s) {
  return add_node(std::make_shared<Bordered>(s),
                  v ? Arrays{l11, l21, l22, *v} : Arrays{l11, l21, l22})[0];
}

}  // namespace mlx_cholesky
