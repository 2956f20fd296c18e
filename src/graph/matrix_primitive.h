// The choice between the GPU and LAPACK.
#pragma once

#include "cpu/cpu.h"
#include "gpu/problems.h"
#include "graph/base_primitive.h"

namespace mlx_cholesky {

// Along a batch axis on which every input is a broadcast view, the work is done once, and the
// results are broadcast views too.
class MatrixPrimitive : public BasePrimitive {
 public:
  using BasePrimitive::BasePrimitive;

  void eval_cpu(const Arrays& inputs, Arrays& outputs) final;
  void eval_gpu(const Arrays& inputs, Arrays& outputs) final;
  bool is_equivalent(const Primitive& other) const final;

  // This may call only gpu/problems.h, because plans are rehearsed through it, without memory.
  virtual void eval_kernels(const Arrays& inputs, Arrays& outputs) = 0;

 protected:
  virtual void eval_lapack(const Arrays& inputs, Arrays& outputs) = 0;

  // Whether mx::compile may merge this node with one of the same class and inputs.
  virtual bool merges_with(const Primitive& /*other*/) const { return false; }

 private:
  void evaluate(const Arrays& inputs, Arrays& outputs, bool on_kernels);
};

// One that serves as the value of a closed form, and so has no derivatives of its own.
class ConstantPrimitive : public MatrixPrimitive {
 public:
  using MatrixPrimitive::MatrixPrimitive;

 private:
  bool is_constant(size_t) const final { return true; }

  mx::array push_forward(const Arrays&, const Arrays&, const Derivatives&) const final {
    throw std::logic_error(std::string("[mlx_cholesky] ") + name() + " has no tangent.");
  }

  Derivatives pull_back(const Arrays&, const Arrays&, const mx::array&,
                        const std::vector<bool>&) const final {
    return {};
  }
};

// One that does in a single pass what other primitives can compose, and has their derivatives.
class FusedPrimitive : public MatrixPrimitive {
 public:
  using MatrixPrimitive::MatrixPrimitive;

 protected:
  virtual mx::array composed(const Arrays& inputs) const = 0;

 private:
  mx::array push_forward(const Arrays& primals, const Arrays&,
                         const Derivatives& tangents) const final;
  Derivatives pull_back(const Arrays& primals, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>&) const final;
};

}  // namespace mlx_cholesky
