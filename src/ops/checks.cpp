#include "ops/checks.h"

#include <cmath>

#include "gpu/problems.h"

namespace mlx_cholesky {
namespace {

bool is_supported(mx::Dtype dtype) {
  return dtype == mx::float32 || dtype == mx::float64;
}

}  // namespace

void check_stream(std::string_view op, mx::Dtype dtype, mx::Stream s) {
  if (s.device != mx::Device::gpu) return;
  if (gpu::backend() == "cpu" || gpu::emulated()) {
    refuse(op, "This build of mlx_cholesky has no GPU backend. Pass stream=mx.cpu, or reinstall ",
           "mlx_cholesky so that it is built against the installed MLX.");
  }
  if (dtype == mx::float64) {
    refuse(op, "float64 is not supported on the GPU. Pass stream=mx.cpu, or cast to float32.");
  }
}

void check_dtype(std::string_view op, const mx::array& a) {
  if (!is_supported(a.dtype())) {
    refuse(op, "Arrays must have type float32 or float64. Received array with type ", a.dtype(),
           ".");
  }
}

void check_stack(std::string_view op, const mx::array& a) {
  check_dtype(op, a);
  if (a.ndim() < 2) {
    refuse(op, "Arrays must have >= 2 dimensions. Received array with ", a.ndim(), " dimensions.");
  }
}

void check_matrix(std::string_view op, std::string_view subject, const mx::array& a, mx::Stream s) {
  check_stack(op, a);
  if (a.shape(-1) != a.shape(-2)) refuse(op, subject, " only defined for square matrices.");
  check_stream(op, a.dtype(), s);
}

void check_system(std::string_view op, const mx::array& a, const mx::array& b, mx::Stream s) {
  if (a.ndim() < 2) {
    refuse(op, "First input must have >= 2 dimensions. Received array with ", a.ndim(),
           " dimensions.");
  }
  if (b.ndim() < 1) {
    refuse(op, "Second input must have >= 1 dimensions. Received array with 0 dimensions.");
  }
  if (a.shape(-1) != a.shape(-2)) {
    refuse(op, "First input must be a square matrix. Received array with shape ", a.shape(), ".");
  }
  if (a.shape(-1) != b.shape(b.ndim() == 1 ? -1 : -2)) {
    refuse(op, "Last dimension of first input with shape ", a.shape(),
           " must match second to last dimension of second input with shape ", b.shape(), ".");
  }
  const mx::Dtype dtype = mx::promote_types(a.dtype(), b.dtype());
  if (!is_supported(dtype)) {
    refuse(op, "Input arrays must promote to float32 or float64.  Received arrays with type ",
           a.dtype(), " and ", b.dtype(), ".");
  }
  check_stream(op, dtype, s);
}

mx::Dtype common_dtype(std::string_view op, const Arrays& arrays, mx::Stream s) {
  const mx::Dtype dtype = mx::result_type(arrays);
  if (!is_supported(dtype)) {
    refuse(op, "Input arrays must promote to float32 or float64. They promote to ", dtype, ".");
  }
  check_stream(op, dtype, s);
  return dtype;
}

mx::Shape common_batch(std::string_view op, std::string_view names, const mx::Shape& first,
                       const mx::Shape& second) {
  try {
    return mx::broadcast_shapes(first, second);
  } catch (const std::invalid_argument&) {
    refuse(op, "The batch shapes ", first, " and ", second, " of ", names, " do not broadcast.");
  }
}

mx::array checked_amounts(std::string_view op, std::string_view name, const ArrayOrNumber& amounts,
                          mx::Dtype dtype, mx::Stream s) {
  if (const double* number = std::get_if<double>(&amounts)) {
    if (!(std::isfinite(*number) && *number >= 0)) {
      refuse(op, name, " must be finite and not negative. Received ", *number, ".");
    }
    return as_matrices(mx::array(*number, dtype), s);
  }
  const auto& values = std::get<mx::array>(amounts);
  if (values.dtype() == mx::complex64) refuse(op, name, " must be real. Received complex64.");
  check_stream(op, values.dtype(), s);
  return as_matrices(mx::astype(values, dtype, s), s);
}

System::System(const mx::array& matrix, const mx::array& rhs, mx::Stream s)
    : is_vector(rhs.ndim() == 1),
      a(mx::astype(matrix, mx::promote_types(matrix.dtype(), rhs.dtype()), s)),
      b(mx::astype(is_vector ? mx::expand_dims(rhs, -1, s) : rhs, a.dtype(), s)) {}

mx::array System::shaped_like_rhs(const mx::array& x, mx::Stream s) const {
  return is_vector ? mx::squeeze(x, -1, s) : x;
}

mx::array transposed_if(bool upper, const mx::array& x, mx::Stream s) {
  return upper ? transposed(x, s) : x;
}

}  // namespace mlx_cholesky
