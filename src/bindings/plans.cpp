#include "bindings/plans.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <string_view>

#include "gpu.h"
#include "metal_source.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace mlx_cholesky {

void define_plans(nb::module_& m) {
  m.def("factor_plan", &gpu::factor_plan, "n"_a, "batch"_a = 1);
  m.def("solve_plan", &gpu::solve_plan, "n"_a, "columns"_a, "batch"_a = 1);
  m.def("product_plan", &gpu::product_plan, "n"_a, "batch"_a = 1);
  m.def("metal_source", [] { return std::string_view(kMetalSource); });
}

void refresh_target() {}

}  // namespace mlx_cholesky
