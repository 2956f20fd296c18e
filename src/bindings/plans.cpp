// The plans and the kernels, as Python sees them.
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <functional>
#include <map>
#include <unordered_set>

#include "bindings/define.h"
#include "gpu/metal_source.h"
#include "gpu/operation.h"
#include "graph/matrix_primitive.h"
#include "plan/routes.h"

namespace mlx_cholesky {
namespace {

plan::Tuning tuning_named(std::string_view target) {
  const gpu::SettingsScope scope;
  return gpu::tuning_of(plan::target_named(target));
}

bool is_transpose(const mx::array& array) {
  return array.has_primitive() && array.primitive().name() == std::string_view("Transpose");
}

uintptr_t owner_of(const mx::array& array) {
  return is_transpose(array) ? owner_of(array.inputs()[0]) : array.id();
}

mx::Strides strides_of(const mx::array& array) {
  if (!is_transpose(array)) return array.strides();
  const mx::Strides before = strides_of(array.inputs()[0]);
  mx::Strides after;
  for (const int axis : static_cast<const mx::Transpose&>(array.primitive()).state()) {
    after.push_back(before[axis]);
  }
  return after;
}

// The plan that would compute `array`, without memory. Every operand is taken to be row-major, or
// the transpose of one that is.
std::vector<plan::Plan> rehearse(MatrixPrimitive& primitive, const mx::array& array,
                                 const plan::Tuning& tuning) {
  Arrays inputs, outputs;
  std::map<uintptr_t, mx::array> memory;
  for (const mx::array& x : array.inputs()) {
    const mx::array& stand_in = memory.emplace(owner_of(x), mx::array(0.0f)).first->second;
    inputs.emplace_back(x.shape(), x.dtype(), nullptr, Arrays{});
    inputs.back().copy_shared_buffer(stand_in, strides_of(x), {}, 1);
  }
  for (const mx::array& y : array.outputs())
    outputs.emplace_back(y.shape(), y.dtype(), nullptr, Arrays{});
  gpu::Rehearsal rehearsal(tuning);
  primitive.eval_kernels(inputs, outputs);
  return rehearsal.plans;
}

nb::tuple describe(const char* primitive, const plan::Plan& plan) {
  nb::list scratch, dispatches;
  for (const auto& [name, bytes] : plan.scratch()) scratch.append(nb::make_tuple(name, bytes));
  for (const plan::Dispatch& dispatch : plan.dispatches()) {
    const plan::Kernel& kernel = *dispatch.kernel;
    dispatches.append(nb::make_tuple(kernel.name, dispatch.grid, kernel.threads,
                                     dispatch.shared_bytes,
                                     kernel.multiply_adds(dispatch.arguments)));
  }
  return nb::make_tuple(primitive, scratch, dispatches);
}

// What evaluating `results` would run, for any target and on any build.
nb::list plans_of(const Arrays& results, std::string_view target) {
  const plan::Tuning tuning = tuning_named(target);
  nb::list steps;
  std::unordered_set<uintptr_t> seen;
  const std::function<void(const mx::array&)> visit = [&](const mx::array& array) {
    if (!array.has_primitive() || !seen.insert(array.id()).second) return;
    for (const mx::array& sibling : array.siblings()) seen.insert(sibling.id());
    for (const mx::array& input : array.inputs()) visit(input);
    if (auto* primitive = dynamic_cast<MatrixPrimitive*>(&array.primitive())) {
      for (const plan::Plan& plan : rehearse(*primitive, array, tuning)) {
        steps.append(describe(primitive->name(), plan));
      }
    }
  };
  for (const mx::array& result : results) visit(result);
  return steps;
}

std::vector<std::string_view> all_targets() {
  std::vector<std::string_view> names;
  for (const plan::Route& route : plan::all_routes()) names.push_back(route.name);
  return names;
}

std::vector<std::string_view> kernels_of(std::string_view target) {
  std::vector<std::string_view> names;
  for (const plan::Kernel* kernel : plan::all_kernels()) {
    if (kernel->target == plan::target_named(target)) names.push_back(kernel->name);
  }
  return names;
}

void compile(std::string_view name) {
  const auto& kernels = plan::all_kernels();
  const auto found = std::ranges::find(kernels, name, &plan::Kernel::name);
  if (found == kernels.end())
    throw std::invalid_argument("[mlx_cholesky] There is no such kernel.");
  executor::compile(**found, mx::to_stream({}));
}

std::map<std::string_view, int64_t> launches() {
  std::map<std::string_view, int64_t> counts;
  for (const plan::Kernel* kernel : plan::all_kernels()) counts[kernel->name] = kernel->launches;
  return counts;
}

std::vector<std::string_view> offered_targets() {
  std::vector<std::string_view> names;
  for (const plan::Tuning& tuning : executor::tunings(mx::to_stream({}))) {
    names.push_back(plan::route_of(tuning.target).name);
  }
  return names;
}

std::string_view chosen_target() {
  const gpu::SettingsScope scope;
  return plan::route_of(gpu::tuning_on(mx::to_stream({})).target).name;
}

}  // namespace

// python/mlx_cholesky/_tools/plans.py documents these.
void define_plans(nb::module_& m) {
  m.def("metal_source", &metal_source, nb::arg("kernel") = "");
  m.def("all_targets", &all_targets);
  m.def("offered_targets", &offered_targets);
  m.def("chosen_target", &chosen_target);
  m.def("tuning", [](std::string_view target) { return plan::settings_of(tuning_named(target)); });
  m.def("plans", &plans_of);
  m.def("kernels", &kernels_of);
  m.def("compile", &compile);
  m.def("launches", &launches);
}

}  // namespace mlx_cholesky
