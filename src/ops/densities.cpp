// One number for each matrix: the log-determinant and the normal log-density.
#include "ops/checks.h"
#include "primitives/spd.h"

namespace mlx_cholesky {
namespace {

// Vectors as matrices of one column, and a scalar as a matrix of one entry.
mx::array as_columns(const mx::array& x, mx::Dtype dtype, mx::Stream s) {
  const auto cast = mx::astype(x, dtype, s);
  return x.ndim() == 0 ? as_matrices(cast, s) : mx::expand_dims(cast, -1, s);
}

}  // namespace

mx::array cholesky_logdet(const mx::array& l, mx::Stream s) {
  check_matrix("cholesky_logdet", "Determinants are", l, s);
  return as_entries(log_determinant(l, s), s);
}

mx::array logdet_spd(const mx::array& a, bool upper, mx::Stream s) {
  check_matrix("logdet_spd", "Determinants are", a, s);
  return as_entries(spd_log_determinant(factored(transposed_if(upper, a, s), s), s), s);
}

mx::array gaussian_logpdf(const mx::array& x, const ArrayOrNumber& mean,
                          const std::optional<mx::array>& cov,
                          const std::optional<mx::array>& factor, bool upper, mx::Stream s) {
  constexpr std::string_view op = "gaussian_logpdf";
  if (cov.has_value() == factor.has_value()) refuse(op, "Pass either cov or factor, and not both.");
  const mx::array& matrix = cov ? *cov : *factor;
  const std::string name = cov ? "cov" : "factor";
  check_matrix(op, "Densities are", matrix, s);
  const int n = matrix.shape(-1);
  if (x.ndim() == 0 || x.shape(-1) != n) {
    refuse(op, "x must have shape (..., n), where ", name, " with shape ", matrix.shape(),
           " has n rows. Received array with shape ", x.shape(), ".");
  }
  const auto* given = std::get_if<mx::array>(&mean);
  if (given && given->ndim() > 0 && given->shape(-1) != 1 && given->shape(-1) != n) {
    refuse(op, "mean must broadcast against x with shape ", x.shape(),
           ". Received array with shape ", given->shape(), ".");
  }
  const mx::Dtype dtype = common_dtype(op, {matrix, x, given ? *given : x}, s);
  const auto points = as_columns(x, dtype, s);
  const auto means =
      as_columns(given ? *given : mx::array(std::get<double>(mean), dtype), dtype, s);
  common_batch(op, "the points and " + name,
               common_batch(op, "x and mean", batch_shape(points), batch_shape(means)),
               batch_shape(matrix));
  const auto density = cov ? log_density : log_density_from_factor;
  const auto lower = transposed_if(upper, mx::astype(matrix, dtype, s), s);
  return as_entries(density(points, means, lower, s), s);
}

}  // namespace mlx_cholesky
