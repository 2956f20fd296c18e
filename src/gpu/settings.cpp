#include "gpu/settings.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "gpu/executor.h"
#include "plan/routes.h"

namespace mlx_cholesky::gpu {

namespace {

thread_local Settings in_force;

// Calls `use` with a variable's value, unless it is empty, and names the variable in a refusal.
template <typename Use>
void with_variable(const char* name, Use use) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return;
  try {
    use(std::string_view(value));
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(error.what() + std::string(" It comes from ") + name + ".");
  }
}

}  // namespace

Settings Settings::from_environment() {
  Settings request;
  with_variable("MLX_CHOLESKY_TARGET",
                [&](std::string_view value) { request.target = plan::target_named(value); });
  with_variable("MLX_CHOLESKY_TUNING", [&](std::string_view value) {
    plan::Tuning trial;
    plan::adjust(trial, value);
    request.tuning = value;
  });
  return request;
}

SettingsScope::SettingsScope(Settings settings)
    : outer_(std::exchange(in_force, std::move(settings))) {}

SettingsScope::~SettingsScope() {
  in_force = std::move(outer_);
}

const Settings& SettingsScope::current() {
  return in_force;
}

plan::Tuning tuning_on(mlx::core::Stream stream) {
  std::vector<plan::Tuning> offered = executor::tunings(stream);
  const plan::Target target = in_force.target.value_or(offered.back().target);
  const auto found = std::ranges::find(offered, target, &plan::Tuning::target);
  if (found == offered.end()) {
    throw std::invalid_argument("[mlx_cholesky] MLX_CHOLESKY_TARGET asks for " +
                                std::string(plan::route_of(target).name) +
                                ", which this device and build cannot run.");
  }
  plan::adjust(*found, in_force.tuning);
  return *found;
}

plan::Tuning tuning_of(plan::Target target) {
  plan::Tuning tuning = plan::tuning_for(target);
  plan::adjust(tuning, in_force.tuning);
  return tuning;
}

}  // namespace mlx_cholesky::gpu
