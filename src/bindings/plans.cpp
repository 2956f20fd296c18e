#include "bindings/plans.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "gpu/rehearse.h"
#include "gpu/target.h"
#include "metal_source.h"
#include "mlx/utils.h"

namespace nb = nanobind;

namespace mlx_cholesky {
namespace {

namespace mx = mlx::core;

std::vector<std::string_view> names_of(const std::vector<plan::Target>& targets) {
  std::vector<std::string_view> names;
  for (const plan::Target target : targets) names.push_back(plan::name_of(target));
  return names;
}

plan::Tuning tuning_named(std::string_view target) {
  const gpu::SettingsScope scope;
  return gpu::tuning_of(plan::target_named(target));
}

nb::list plans_of(const std::vector<mx::array>& results, std::string_view target) {
  nb::list steps;
  for (const auto& [primitive, plan] : gpu::rehearse(results, tuning_named(target))) {
    nb::list scratch, dispatches;
    for (const auto& [name, bytes] : plan.scratch()) scratch.append(nb::make_tuple(name, bytes));
    for (const plan::Dispatch& dispatch : plan.dispatches()) {
      const plan::Kernel& kernel = *dispatch.kernel;
      dispatches.append(nb::make_tuple(kernel.name, dispatch.grid, kernel.threads,
                                       dispatch.shared_bytes,
                                       kernel.multiply_adds(dispatch.arguments)));
    }
    steps.append(nb::make_tuple(primitive, scratch, dispatches));
  }
  return steps;
}

std::vector<std::string_view> kernels_of(std::string_view target) {
  std::vector<std::string_view> names;
  for (const plan::Kernel* kernel : plan::all_kernels()) {
    if (kernel->target == plan::target_named(target)) names.push_back(kernel->name);
  }
  return names;
}

std::map<std::string_view, int64_t> launches() {
  std::map<std::string_view, int64_t> counts;
  for (const plan::Kernel* kernel : plan::all_kernels()) counts[kernel->name] = kernel->launches;
  return counts;
}

std::vector<std::string_view> offered_targets() {
  std::vector<plan::Target> targets;
  for (const plan::Tuning& tuning : executor::tunings(mx::to_stream({}))) {
    targets.push_back(tuning.target);
  }
  return names_of(targets);
}

std::string_view chosen_target() {
  const gpu::SettingsScope scope;
  return plan::name_of(gpu::tuning_on(mx::to_stream({})).target);
}

}  // namespace

// python/mlx_cholesky/_plans.py documents these.
void define_plans(nb::module_& m) {
  m.def("metal_source", [] { return std::string_view(kMetalSource); });
  m.def("all_targets", [] { return names_of(plan::all_targets()); });
  m.def("offered_targets", &offered_targets);
  m.def("chosen_target", &chosen_target);
  m.def("tuning", [](std::string_view target) { return plan::settings_of(tuning_named(target)); });
  m.def("plans", &plans_of);
  m.def("kernels", &kernels_of);
  m.def("launches", &launches);
}

}  // namespace mlx_cholesky
