// Batch axes: broadcasting them, summing products over them, and adding one under vmap.
//
// The primitives broadcast for themselves. A Broadcast node in front of them would cost nothing on
// the way forward, but its gradient would be one whole matrix for every batch entry.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "primitives/matrix_primitive.h"

namespace mlx_cholesky {

// Applies a primitive to inputs of one type, with any number of batch axes. Its first output is a
// batch of matrices of that type. `constants` has the types of any others.
Arrays add_node(const std::shared_ptr<MatrixPrimitive>& node, const Arrays& inputs,
                const std::vector<mx::Dtype>& constants = {});

// Two operands whose product is sum_like(A B, primal), without a product for each batch entry.
// Where `primal` was broadcast, neither `a` nor `b` may be.
std::pair<Operand, Operand> merge_like(const Operand& a, const Operand& b, const mx::array& primal,
                                       mx::Stream s);

// The triangle of that product which `primal` names, as its gradient. A failed matrix adds nothing
// where it is not `used`.
mx::array multiply_like(const Operand& a, const Operand& b, const Operand& primal,
                        const mx::array& used, mx::Stream s);

struct Aligned {
  Arrays inputs;
  int axis;  // where the outputs' mapped axis will be: 0, or -1 where no input is mapped
};

// Turns vmap's axis into a leading batch axis, against which the unmapped inputs broadcast.
Aligned align_mapped_axes(const Arrays& inputs, const std::vector<int>& axes, mx::Stream s);

}  // namespace mlx_cholesky
