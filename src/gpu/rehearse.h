// The plans of a lazy graph, for any target and on any build.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "gpu/operation.h"

namespace mlx_cholesky::gpu {

// What evaluating `results` would run: the name and the plan of each of our primitives, in order.
// Every operand is taken to be row-major, or the transpose of one that is.
std::vector<std::pair<std::string, plan::Plan>> rehearse(const std::vector<mx::array>& results,
                                                         const plan::Tuning& tuning);

}  // namespace mlx_cholesky::gpu
