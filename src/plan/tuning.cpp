#include "plan/tuning.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <stdexcept>

#include "metal/common/params.h"
#include "plan/routes.h"
#include "plan/tensor_core/arguments.h"

namespace mlx_cholesky::plan {

namespace {

struct Setting {
  std::string_view name;
  int Tuning::* field;
  int least;
  int most;
  int multiple_of;
  bool needs_tensor_cores;
};

constexpr int kAny = std::numeric_limits<int>::max();
constexpr int kWidest = 1 << 20;  // columns, and far from overflow when a few are added

constexpr Setting kSettings[] = {
    {"strip", &Tuning::strip, chol::kTile, kWidest, chol::kTile, false},
    {"left_looking_groups", &Tuning::left_looking_groups, 0, kAny, 1, false},
    {"least_batch", &Tuning::least_batch, 0, kAny, 1, false},
    {"most_remainder", &Tuning::most_remainder, 0, chol::kTile, 1, false},
    {"sweep_columns", &Tuning::sweep_columns, 0, kWidest, 1, false},
    {"update_groups", &Tuning::update_groups, 0, kAny, 1, false},
    {"most_rotated", &Tuning::most_rotated, 0, chol::kTile, 1, false},
    {"least_product_rank", &Tuning::least_product_rank, 1, kAny, 1, false},
    {"update_strip", &Tuning::update_strip, chol::kTile, kWidest, chol::kTile, false},
    {"multiprocessors", &Tuning::multiprocessors, 1, kWidest, 1, true},
    {"panel_strip", &Tuning::panel_strip, 2 * chol::kTile, kWidest, 2 * chol::kTile, true},
    {"overlap_percent", &Tuning::overlap_percent, 0, kAny, 1, true},
    {"split_depth", &Tuning::split_depth, chol::kTile, kWidest, chol::kTile, true},
    {"least_split_work", &Tuning::least_split_work, 0, kAny, 1, true},
    {"most_packed", &Tuning::most_packed, 0, tensor_core::kLargestPacked, 1, true},
    {"crowded_rows", &Tuning::crowded_rows, 0, kAny, 1, true},
    {"least_solve", &Tuning::least_solve, chol::kTile + 1, kAny, 1, true},
    {"most_vectors", &Tuning::most_vectors, 0, kWidest, 1, true},
};

[[noreturn]] void refuse(std::string_view text, const std::string& why) {
  throw std::invalid_argument("[mlx_cholesky] '" + std::string(text) + "' " + why + ".");
}

void apply(Tuning& tuning, std::string_view text) {
  const size_t equals = text.find('=');
  const auto* setting = std::ranges::find(kSettings, text.substr(0, equals), &Setting::name);
  if (equals == text.npos || setting == std::end(kSettings)) {
    refuse(text, "is not NAME=VALUE, with a name that `python -m mlx_cholesky plan` prints");
  }
  int value = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + equals + 1, end, value);
  if (parsed.ec != std::errc{} || parsed.ptr != end || value < setting->least ||
      value > setting->most || value % setting->multiple_of != 0) {
    refuse(text, "needs a multiple of " + std::to_string(setting->multiple_of) + " from " +
                     std::to_string(setting->least) + " to " + std::to_string(setting->most));
  }
  tuning.*setting->field = value;
}

}  // namespace

Target target_named(std::string_view text) {
  std::string names;
  for (const Route& route : all_routes()) {
    if (route.name == text) return route.target;
    names += (names.empty() ? "" : ", ") + std::string(route.name);
  }
  refuse(text, "is not a target. The targets are " + names);
}

Tuning tuning_for(Target target) {
  Tuning tuning{.target = target, .overlap_percent = route_of(target).overlap_percent};
  if (route_of(target).has_tensor_cores) {
    // Their solves and products are several times as fast, and their reflections are not.
    tuning.most_rotated = 3;
    tuning.least_product_rank = 32;
  }
  return tuning;
}

std::vector<std::pair<std::string, int>> settings_of(const Tuning& tuning) {
  std::vector<std::pair<std::string, int>> settings;
  for (const Setting& setting : kSettings) {
    if (setting.needs_tensor_cores && !route_of(tuning.target).has_tensor_cores) continue;
    settings.emplace_back(setting.name, tuning.*setting.field);
  }
  return settings;
}

void adjust(Tuning& tuning, std::string_view settings) {
  while (!settings.empty()) {
    const size_t comma = std::min(settings.find(','), settings.size());
    apply(tuning, settings.substr(0, comma));
    settings.remove_prefix(std::min(comma + 1, settings.size()));
  }
}

}  // namespace mlx_cholesky::plan
