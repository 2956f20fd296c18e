// The targets, and which planner serves each problem on each of them.
#pragma once

#include <span>
#include <string_view>

#include "plan/problems.h"

namespace mlx_cholesky::plan {

// A target's own planner returns false for a problem that it leaves to the portable kernels, and
// is null if it leaves them all.
struct Route {
  Target target;
  std::string_view name;
  bool has_tensor_cores;
  int overlap_percent;  // the default of that setting
  bool (*factor)(Plan&, const FactorTry&);
  bool (*solve)(Plan&, const Substitution&);
  bool (*multiply)(Plan&, const Product&);
};

// The fastest last.
std::span<const Route> all_routes();
const Route& route_of(Target target);

namespace portable {
void factor(Plan& plan, const FactorTry& problem);
void solve(Plan& plan, const Substitution& problem);
void multiply(Plan& plan, const Product& problem);
}  // namespace portable

// docs/cuda.md has their design.
namespace tensor_core {
bool factor(Plan& plan, const FactorTry& problem);
bool solve(Plan& plan, const Substitution& problem);
bool multiply(Plan& plan, const Product& problem);
}  // namespace tensor_core

}  // namespace mlx_cholesky::plan
