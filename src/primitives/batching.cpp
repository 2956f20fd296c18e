#include "primitives/batching.h"

#include <algorithm>
#include <numeric>

#include "gpu/problems.h"
#include "mlx/ops.h"
#include "primitives/masks.h"
#include "primitives/shapes.h"
#include "primitives/unused.h"

namespace mlx_cholesky {
namespace {

using Axes = std::vector<int>;

int rank(const mx::array& x) {
  return static_cast<int>(x.ndim());
}

Axes range(int first, int count) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Axes joined(std::initializer_list<Axes> groups) {
  Axes axes;
  for (const Axes& group : groups) axes.insert(axes.end(), group.begin(), group.end());
  return axes;
}

// Inserts axes of length one at `position` until `x` has `ndim` axes.
mx::array padded(const mx::array& x, int ndim, int position, mx::Stream s) {
  return with_axes(x, range(position, ndim - rank(x)), s);
}

// The batch axes of a result, sorted by what the gradient of one operand does with them.
struct Reduction {
  Axes summed;  // the operand lacks these, or has length one
  Axes kept;
  Axes restored;  // the summed axes that it has, numbered as its own
};

Reduction reduction(const mx::Shape& result, const mx::array& primal) {
  const int batch_axes = static_cast<int>(result.size()) - 2;
  const int missing = batch_axes + 2 - rank(primal);
  Reduction r;
  for (int axis = 0; axis < batch_axes; ++axis) {
    const bool kept = axis >= missing && primal.shape(axis - missing) == result[axis];
    (kept ? r.kept : r.summed).push_back(axis);
    if (!kept && axis >= missing) r.restored.push_back(axis - missing);
  }
  return r;
}

// Lays the matrices of `x` side by side along the summed axes: [X_0 X_1 ...].
mx::array side_by_side(const Operand& x, const Reduction& r, mx::Stream s) {
  const int kept = static_cast<int>(r.kept.size());
  const int rows = kept + static_cast<int>(r.summed.size());
  const Axes order = joined({r.kept, {rows}, r.summed, {rows + 1}});
  return mx::flatten(mx::transpose(padded(dense(x, s), rows + 2, 0, s), order, s), kept + 1, -1, s);
}

// The kernels index only so many batch axes. With more, the shortest axis is cut into slices, with
// a node for each. Merging axes instead would copy the operands, which MLX cannot do on CUDA for so
// many strides.
Arrays add_in_slices(const std::shared_ptr<MatrixPrimitive>& node, const Arrays& inputs,
                     const std::vector<mx::Dtype>& dtypes) {
  const Shapes shapes = node->output_shapes(inputs);
  const mx::Shape& shape = shapes[0];
  const int ndim = static_cast<int>(shape.size());
  if (ndim - 2 <= gpu::kMaxBatchAxes) return mx::array::make_arrays(shapes, dtypes, node, inputs);

  const mx::Stream s = node->stream();
  const int axis =
      static_cast<int>(std::min_element(shape.begin(), shape.end() - 2) - shape.begin());
  std::vector<Arrays> stacks(shapes.size());
  for (int index = 0; index < shape[axis]; ++index) {
    Arrays slices;
    for (const mx::array& input : inputs) {
      const mx::array x = padded(input, ndim, 0, s);
      slices.push_back(mx::take(x, x.shape(axis) == 1 ? 0 : index, axis, s));
    }
    const Arrays results = add_in_slices(node, slices, dtypes);
    for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(results[i]);
  }
  Arrays outputs;
  for (size_t i = 0; i < stacks.size(); ++i) {
    outputs.push_back(stacks[i].empty() ? mx::zeros(shapes[i], dtypes[i], s)
                                        : mx::stack(stacks[i], axis, s));
  }
  return outputs;
}

}  // namespace

Arrays add_node(const std::shared_ptr<MatrixPrimitive>& node, const Arrays& inputs,
                const std::vector<mx::Dtype>& constants) {
  const mx::Dtype dtype = inputs[0].dtype();
  for (const mx::array& x : inputs) {
    if (x.dtype() != dtype || (dtype != mx::float32 && dtype != mx::float64) || x.ndim() < 2) {
      refuse_operands(node->name(),
                      " takes matrices that are all float32 or all float64. Received ", x.dtype(),
                      " with shape ", x.shape(), ".");
    }
  }
  std::vector<mx::Dtype> dtypes{dtype};
  for (mx::Dtype constant : constants) dtypes.push_back(constant);
  return add_in_slices(node, inputs, dtypes);
}

// A_0 B_0 + A_1 B_1 + ... = [A_0 A_1 ...] [B_0^T B_1^T ...]^T
std::pair<Operand, Operand> merge_like(const Operand& a, const Operand& b, const mx::array& primal,
                                       mx::Stream s) {
  const Reduction r = reduction(product_shape(a.values, b.values), primal);
  if (r.summed.empty()) return {a, b};
  const auto wide = side_by_side(a, r, s);
  const auto tall = transposed(side_by_side(transposed(b, s), r, s), s);
  return {{with_axes(wide, r.restored, s)}, {with_axes(tall, r.restored, s)}};
}

mx::array multiply_like(const Operand& a, const Operand& b, const Operand& primal,
                        const mx::array& used, mx::Stream s) {
  if (reduction(product_shape(a.values, b.values), primal.values).summed.empty()) {
    return share_of(used, multiply(a, b, primal.triangle, s), s);
  }
  const auto [left, right] =
      merge_like({finite_unless(used, a.values, s), a.triangle},
                 {finite_unless(used, b.values, s), b.triangle}, primal.values, s);
  return multiply(left, right, primal.triangle, s);
}

Aligned align_mapped_axes(const Arrays& inputs, const std::vector<int>& axes, mx::Stream s) {
  int ndim = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    ndim = std::max(ndim, rank(inputs[i]) + (axes[i] < 0 ? 1 : 0));
  }
  Aligned aligned{inputs, -1};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (axes[i] < 0) continue;
    aligned.inputs[i] = padded(mx::moveaxis(inputs[i], axes[i], 0, s), ndim, 1, s);
    aligned.axis = 0;
  }
  return aligned;
}

}  // namespace mlx_cholesky
