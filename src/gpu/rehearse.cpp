#include "gpu/rehearse.h"

#include <functional>
#include <string_view>
#include <unordered_set>

#include "primitives/matrix_primitive.h"

namespace mlx_cholesky::gpu {

namespace {

mx::Strides strides_of(const mx::array& array) {
  if (!array.has_primitive() || array.primitive().name() != std::string_view("Transpose")) {
    return array.strides();
  }
  const mx::Strides before = strides_of(array.inputs()[0]);
  mx::Strides after;
  for (const int axis : static_cast<const mx::Transpose&>(array.primitive()).state()) {
    after.push_back(before[axis]);
  }
  return after;
}

// Has the array's shape and strides, and memory that nothing may read.
mx::array stand_in(const mx::array& array) {
  mx::array result(array.shape(), array.dtype(), nullptr, {});
  result.copy_shared_buffer(mx::array(0.0f), strides_of(array), {}, 1);
  return result;
}

}  // namespace

std::vector<std::pair<std::string, plan::Plan>> rehearse(const std::vector<mx::array>& results,
                                                         const plan::Tuning& tuning) {
  std::vector<std::pair<std::string, plan::Plan>> steps;
  std::unordered_set<uintptr_t> seen;
  const std::function<void(const mx::array&)> visit = [&](const mx::array& array) {
    if (!array.has_primitive() || !seen.insert(array.id()).second) return;
    for (const mx::array& sibling : array.siblings()) seen.insert(sibling.id());
    for (const mx::array& input : array.inputs()) visit(input);
    auto* primitive = dynamic_cast<MatrixPrimitive*>(&array.primitive());
    if (primitive == nullptr) return;

    std::vector<mx::array> inputs, outputs;
    for (const mx::array& input : array.inputs()) inputs.push_back(stand_in(input));
    for (const mx::array& output : array.outputs()) {
      outputs.emplace_back(output.shape(), output.dtype(), nullptr, std::vector<mx::array>{});
    }
    Rehearsal rehearsal(tuning);
    primitive->eval_kernels(inputs, outputs);
    for (plan::Plan& plan : rehearsal.plans) steps.emplace_back(primitive->name(), std::move(plan));
  };
  for (const mx::array& result : results) visit(result);
  return steps;
}

}  // namespace mlx_cholesky::gpu
