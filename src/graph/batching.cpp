#include "graph/batching.h"

#include <algorithm>

#include "gpu/problems.h"

namespace mlx_cholesky {
namespace {

// The kernels index only so many batch axes. With more, the shortest axis is cut into slices, with
// a node for each. Merging axes instead would copy the operands, which MLX cannot do on CUDA for so
// many strides.
Arrays add_in_slices(const std::shared_ptr<mx::Primitive>& node, const Arrays& inputs,
                     const std::vector<mx::Dtype>& dtypes) {
  const auto shapes = node->output_shapes(inputs);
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
      const mx::array x = with_axes(input, 0, ndim - rank(input), s);
      mx::Shape start(ndim, 0), stop = x.shape();
      start[axis] = x.shape(axis) == 1 ? 0 : index;
      stop[axis] = start[axis] + 1;
      slices.push_back(mx::squeeze(mx::slice(x, start, stop, s), axis, s));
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

Arrays add_node(const std::shared_ptr<mx::Primitive>& node, const Arrays& inputs,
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

Aligned align_mapped_axes(const Arrays& inputs, const std::vector<int>& axes, mx::Stream s) {
  int ndim = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    ndim = std::max(ndim, rank(inputs[i]) + (axes[i] < 0 ? 1 : 0));
  }
  Aligned aligned{inputs, -1};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (axes[i] < 0) continue;
    aligned.inputs[i] =
        with_axes(mx::moveaxis(inputs[i], axes[i], 0, s), 1, ndim - rank(inputs[i]), s);
    aligned.axis = 0;
  }
  return aligned;
}

}  // namespace mlx_cholesky
