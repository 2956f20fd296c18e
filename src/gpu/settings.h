// Which target runs. The environment is read here and nowhere else:
//
//   MLX_CHOLESKY_TARGET    a target's name; by default, the fastest that the device can run
//   MLX_CHOLESKY_TUNING    settings that replace the target's own: "name=value,name=value"
#pragma once

#include <optional>
#include <string>

#include "mlx/stream.h"
#include "plan/tuning.h"

namespace mlx_cholesky::gpu {

struct Settings {
  // Called as a graph is built, where a bad value can still raise in the caller, and where Python
  // is not changing the environment under us as it may be during evaluation.
  static Settings from_environment();

  bool operator==(const Settings&) const = default;

  std::optional<plan::Target> target;
  std::string tuning;
};

// While one of these lives, its settings are those of the nodes that this thread builds, and of
// the plans that it makes. They nest.
class SettingsScope {
 public:
  explicit SettingsScope(Settings settings = Settings::from_environment());
  ~SettingsScope();
  SettingsScope(const SettingsScope&) = delete;

  static const Settings& current();

 private:
  Settings outer_;
};

// What runs on this stream. Throws if its device cannot run the target that was asked for.
plan::Tuning tuning_on(mlx::core::Stream stream);

// What would run on the target's usual device.
plan::Tuning tuning_of(plan::Target target);

}  // namespace mlx_cholesky::gpu
