// The choice between the GPU and LAPACK.
#pragma once

#include "gpu.h"
#include "primitives/base_primitive.h"

namespace mlx_cholesky {

// Its eval_gpu may call only gpu.h, because plans are rehearsed through it, without memory.
class MatrixPrimitive : public BasePrimitive {
 public:
  using BasePrimitive::BasePrimitive;

  void eval_cpu(const Arrays& inputs, Arrays& outputs) final {
    if (gpu::emulated() && outputs[0].dtype() == mx::float32) {
      eval_gpu(inputs, outputs);
    } else {
      eval_lapack(inputs, outputs);
    }
  }

 protected:
  virtual void eval_lapack(const Arrays& inputs, Arrays& outputs) = 0;
};

}  // namespace mlx_cholesky
