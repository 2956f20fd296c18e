// The part of mlx_cholesky._ext that concerns the GPU's plans.
#pragma once

#include <nanobind/nanobind.h>

namespace mlx_cholesky {

// Adds the hooks that describe plans and give the kernels' source.
void define_plans(nanobind::module_& m);

}  // namespace mlx_cholesky
