// Batch axes: broadcasting them, and adding one under vmap.
//
// The primitives broadcast for themselves. A Broadcast node in front of them would cost nothing on
// the way forward, but its gradient would be one whole matrix for every batch entry.
#pragma once

#include "graph/shapes.h"
#include "mlx/primitives.h"

namespace mlx_cholesky {

// Applies a primitive to inputs of one type, with any number of batch axes. Its first output is a
// batch of matrices of that type. `constants` has the types of any others.
Arrays add_node(const std::shared_ptr<mx::Primitive>& node, const Arrays& inputs,
                const std::vector<mx::Dtype>& constants = {});

struct Aligned {
  Arrays inputs;
  int axis;  // where the outputs' mapped axis will be: 0, or -1 where no input is mapped
};

// Turns vmap's axis into a leading batch axis, against which the unmapped inputs broadcast.
Aligned align_mapped_axes(const Arrays& inputs, const std::vector<int>& axes, mx::Stream s);

}  // namespace mlx_cholesky
