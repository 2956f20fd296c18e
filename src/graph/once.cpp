#include "graph/once.h"

#include <functional>

#include "graph/matrix_primitive.h"

namespace mlx_cholesky {
namespace {

using Operation = std::function<mx::array(const Arrays&)>;

class Once : public ConstantPrimitive {
 public:
  Once(mx::Stream stream, Operation op) : ConstantPrimitive(stream), op_(std::move(op)) {}

  const char* name() const override { return "Once"; }

  void eval_kernels(const Arrays& inputs, Arrays& outputs) override {
    if (!gpu::is_rehearsal()) eval_lapack(inputs, outputs);
  }

 private:
  void eval_lapack(const Arrays& inputs, Arrays& outputs) override {
    Arrays views;
    for (const mx::array& x : inputs) {
      views.emplace_back(outputs[0].shape(), x.dtype(), nullptr, Arrays{});
      share_broadcast(x, views.back(), stream());
    }
    evaluate_like(op_(views), views, outputs);
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    return {mx::broadcast_shapes(inputs[0].shape(), inputs.back().shape())};
  }

  Arrays apply(const Arrays& inputs) const override {
    return add_node(std::make_shared<Once>(stream(), op_), inputs);
  }

  Operation op_;
};

}  // namespace

mx::array once(mx::array (*op)(const mx::array&, mx::StreamOrDevice), const mx::array& x,
               mx::Stream s) {
  const auto call = [op, s](const Arrays& in) { return op(in[0], s); };
  return add_node(std::make_shared<Once>(s, call), {x})[0];
}

mx::array once(Elementwise op, const mx::array& x, const mx::array& y, mx::Stream s) {
  const auto call = [op, s](const Arrays& in) { return op(in[0], in[1], s); };
  return add_node(std::make_shared<Once>(s, call), {x, y})[0];
}

mx::array once(Elementwise op, const mx::array& x, double y, mx::Stream s) {
  return once(op, x, one_entry(y, x.dtype()), s);
}

}  // namespace mlx_cholesky
