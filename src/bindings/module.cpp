// The module mlx_cholesky._ext. Defaults and documentation are in the Python package.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include "bindings/define.h"
#include "cpu/lapack.h"
#include "gpu/problems.h"
#include "mlx/version.h"
#include "ops/checks.h"

namespace mlx_cholesky {
namespace {

// SciPy publishes each routine as a capsule whose name is the routine's C signature.
void* find_in_scipy(const char* module, const char* routine) {
  try {
    const nb::object table = nb::module_::import_(module).attr("__pyx_capi__");
    return nb::cast<nb::capsule>(table[routine]).data();
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_ImportError)) throw;
    nb::raise_from(error, PyExc_ImportError,
                   "mlx_cholesky needs SciPy on the CPU stream: pip install scipy");
  }
}

std::string_view backend(const mx::StreamOrDevice& stream) {
  const mx::Stream s = mx::to_stream(stream);
  check_stream("backend", mx::float32, s);
  return s.device == mx::Device::gpu || gpu::emulated() ? gpu::backend() : "cpu";
}

}  // namespace

mx::Stream prepare(const mx::StreamOrDevice& stream) {
  const mx::Stream s = mx::to_stream(stream);
  if (s.device == mx::Device::cpu) cpu::load_lapack(find_in_scipy);
  return s;
}

void define(nb::module_& m) {
  m.attr("built_against") = nb::make_tuple(MLX_VERSION_MAJOR, MLX_VERSION_MINOR, MLX_VERSION_PATCH);

  def<cholesky>(m, "cholesky", "a"_a, "upper"_a);
  def<cholesky_retry>(m, "cholesky_retry", "a"_a, "L"_a, "info"_a, "upper"_a, "work"_a.none());
  def<cholesky_ex>(m, "cholesky_ex", "a"_a, "upper"_a);
  def<cholesky_jitter>(m, "cholesky_jitter", "a"_a, "upper"_a, "jitter"_a, "max_tries"_a);
  def<pivoted_cholesky>(m, "pivoted_cholesky", "a"_a, "max_rank"_a.none(), "tol"_a.none());
  def<cholesky_qr>(m, "cholesky_qr", "a"_a);
  def<cholesky_update>(m, "cholesky_update", "L"_a, "v"_a, "downdate"_a, "upper"_a);
  def<triangularize>(m, "triangularize", "m"_a);
  def<cholesky_append>(m, "cholesky_append", "L"_a, "b"_a, "c"_a, "upper"_a);
  def<solve_triangular>(m, "solve_triangular", "a"_a, "b"_a, "upper"_a, "unit_diagonal"_a);
  def<cholesky_solve>(m, "cholesky_solve", "a"_a, "b"_a, "upper"_a);
  def<tri_inv>(m, "tri_inv", "a"_a, "upper"_a);
  def<cholesky_inv>(m, "cholesky_inv", "a"_a, "upper"_a);
  def<cholesky_logdet>(m, "cholesky_logdet", "L"_a);
  def<gaussian_logpdf>(m, "gaussian_logpdf", "x"_a, "mean"_a, "cov"_a.none(), "factor"_a.none(),
                       "upper"_a);
  def<cholesky_delete>(m, "cholesky_delete", "L"_a, "index"_a, "upper"_a);
  def<solve_spd>(m, "solve_spd", "a"_a, "b"_a, "upper"_a);
  def<inv_spd>(m, "inv_spd", "a"_a, "upper"_a);
  def<logdet_spd>(m, "logdet_spd", "a"_a, "upper"_a);
  def<lstsq>(m, "lstsq", "a"_a, "b"_a, "ridge"_a);
  def<gram>(m, "gram", "x"_a, "weights"_a.none(), "center"_a.none());
  def<true_matmul>(m, "matmul", "a"_a, "b"_a);
  def<add_full_product>(m, "add_product", "s"_a, "a"_a, "b"_a, "sign"_a);
  m.def("backend", &backend, "stream"_a = nb::none());

  define_banded(m);
  define_plans(m);
}

}  // namespace mlx_cholesky

NB_MODULE(_ext, m) {
  nanobind::module_::import_("mlx.core");  // registers the array and stream types
  mlx_cholesky::define(m);
}
