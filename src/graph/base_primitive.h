// What the primitives share: the checks on what MLX hands them, and vmap.
#pragma once

#include <optional>

#include "gpu/settings.h"
#include "graph/batching.h"

namespace mlx_cholesky {

using Shapes = std::vector<mx::Shape>;

// One entry for each input of a node. An empty entry is zero.
using Derivatives = std::vector<std::optional<mx::array>>;

// A primitive whose first output is differentiable. Any others are constants.
//
// MLX passes on a tangent of whatever type the caller gave, and a cotangent of whatever type and
// shape a custom function returned. The rules below see only ones that match their primals.
class BasePrimitive : public mx::Primitive {
 public:
  using Primitive::Primitive;

  // MLX's accessor changes nothing, but is not const.
  mx::Stream stream() const { return const_cast<BasePrimitive*>(this)->Primitive::stream(); }

  Shapes output_shapes(const Arrays& inputs) final;
  Arrays jvp(const Arrays& primals, const Arrays& tangents, const std::vector<int>& argnums) final;
  Arrays vjp(const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
             const Arrays& outputs) final;
  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override;

 protected:
  // Refuses inputs that do not fit. A function compiled without shapes validates its arguments only
  // once, so this is all that later calls pass through.
  virtual Shapes result_shapes(const Arrays& inputs) const = 0;

  // The same operation on other inputs.
  virtual Arrays apply(const Arrays& inputs) const = 0;

  virtual bool is_constant(size_t /*input*/) const { return false; }

  // The first output's tangent. At least one of `tangents` is there.
  virtual mx::array push_forward(const Arrays& primals, const Arrays& outputs,
                                 const Derivatives& tangents) const = 0;

  // The gradients, of which those not `wanted` may be left out.
  virtual Derivatives pull_back(const Arrays& primals, const Arrays& outputs,
                                const mx::array& cotangent,
                                const std::vector<bool>& wanted) const = 0;

  // Those of the call that made this node. Its derivatives inherit them.
  const gpu::Settings settings_ = gpu::SettingsScope::current();
};

// A primitive that makes a view or runs one of MLX's own, and so is the same on every device.
class PlainPrimitive : public BasePrimitive {
 public:
  using BasePrimitive::BasePrimitive;

  void eval_cpu(const Arrays& inputs, Arrays& outputs) final { evaluate(inputs, outputs); }
  void eval_gpu(const Arrays& inputs, Arrays& outputs) final { evaluate(inputs, outputs); }

 protected:
  virtual void evaluate(const Arrays& inputs, Arrays& outputs) = 0;
};

// A node with one output, for the inputs as they are.
mx::array make_node(const std::shared_ptr<BasePrimitive>& node, Arrays inputs, mx::Dtype dtype);

// Evaluates the primitive behind `model`, the result of one of MLX's operations, on other arrays.
// MLX exports its operations, but few of its primitives.
void evaluate_like(mx::array model, const Arrays& inputs, Arrays& outputs);

// Evaluates `view` as `x`, broadcast to its shape.
void share_broadcast(const mx::array& x, mx::array& view, mx::Stream s);

// `x` as a constant to both modes of differentiation.
mx::array as_constant(const mx::array& x, mx::Stream s);

}  // namespace mlx_cholesky
