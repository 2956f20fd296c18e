// Banded factors, as Python sees them.
#include "ops/banded.h"

#include <nanobind/stl/pair.h>

#include "bindings/define.h"

namespace mlx_cholesky {

// Like a function, a method reads the settings when it is called.
void define_banded(nb::module_& m) {
  const nb::call_guard<gpu::SettingsScope> settings;
  nb::class_<BandedFactor>(m, "BandedFactor")
      .def("values", [](const BandedFactor& f) { return f.values(); })
      .def("solve", &BandedFactor::solve, "b"_a, settings)
      .def("lstsq", &BandedFactor::lstsq, "b"_a, settings)
      .def("logdet", &BandedFactor::logdet, settings)
      .def("inverse_blocks", &BandedFactor::inverse_blocks, settings);
  def<BandedFactor::of_bands>(m, "banded_cholesky", "bands"_a, "upper"_a);
  def<BandedFactor::of_blocks>(m, "banded_cholesky_blocks", "diagonal"_a, "below"_a);
  def<BandedFactor::of_rows>(m, "banded_qr", "rows"_a, "step"_a);
}

}  // namespace mlx_cholesky
