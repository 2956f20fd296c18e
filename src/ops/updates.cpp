// New factors from old ones, and from other square roots.
#include "ops/checks.h"

namespace mlx_cholesky {

mx::array cholesky_update(const mx::array& l, const mx::array& v, bool downdate, bool upper,
                          mx::Stream s) {
  constexpr std::string_view op = "cholesky_update";
  check_matrix(op, "An update is", l, s);
  if (v.ndim() == 0 || v.shape(v.ndim() == 1 ? -1 : -2) != l.shape(-1)) {
    refuse(op, "v must have shape (n,) or (..., n, k), where L with shape ", l.shape(),
           " has n rows. Received array with shape ", v.shape(), ".");
  }
  common_dtype(op, {l, v}, s);
  const System system(l, v, s);
  common_batch(op, "L and v", batch_shape(l), batch_shape(system.b));
  check_size(system.b.shape());
  return transposed_if(upper, update(transposed_if(upper, system.a, s), system.b, downdate, s), s);
}

mx::array triangularize(const mx::array& m, mx::Stream s) {
  check_stack("triangularize", m);
  check_stream("triangularize", m.dtype(), s);
  check_size(m.shape());
  return update(std::nullopt, m, /*downdate=*/false, s);
}

// The factor is [L 0; X^T R], where X = L^-1 B and R R^T = C - X^T X.
mx::array cholesky_append(const mx::array& l, const mx::array& b, const mx::array& c, bool upper,
                          mx::Stream s) {
  constexpr std::string_view op = "cholesky_append";
  check_matrix(op, "Appending is", l, s);
  if (b.ndim() < 2 || b.shape(-2) != l.shape(-1)) {
    refuse(op, "b must have shape (..., n, m), where L with shape ", l.shape(),
           " has n rows. Received array with shape ", b.shape(), ".");
  }
  if (c.ndim() < 2 || c.shape(-2) != b.shape(-1) || c.shape(-1) != b.shape(-1)) {
    refuse(op, "c must have shape (..., m, m), where b with shape ", b.shape(),
           " has m columns. Received array with shape ", c.shape(), ".");
  }
  common_batch(op, "L and b, and of c,",
               common_batch(op, "L and b", batch_shape(l), batch_shape(b)), batch_shape(c));
  const mx::Dtype dtype = common_dtype(op, {l, b, c}, s);

  const auto old = transposed_if(upper, mx::astype(l, dtype, s), s);
  const auto x = solve({old, Triangle::kLower}, mx::astype(b, dtype, s), s);
  const auto corner = transposed_if(upper, mx::astype(c, dtype, s), s);
  const auto schur = add_product(corner, -1, {transposed(x, s)}, {x}, Triangle::kFull, s);
  const auto r = factor_complement(schur, x, corner, s);
  return transposed_if(upper, bordered(old, transposed(x, s), r, std::nullopt, s), s);
}

// The rows above stay. Those below lose a column, which updates their own corner.
mx::array cholesky_delete(const mx::array& l, int64_t index, bool upper, mx::Stream s) {
  constexpr std::string_view op = "cholesky_delete";
  check_matrix(op, "Deleting is", l, s);
  const int n = l.shape(-1);
  if (index < -n || index >= n) {
    refuse(op, "Index ", index, " is out of range for a factor with ", n, " rows.");
  }
  const auto old = transposed_if(upper, l, s);
  const int i = static_cast<int>(index < 0 ? index + n : index);
  const auto kept =
      bordered(part(old, {0, i}, {0, i}, s), part(old, {i + 1, n}, {0, i}, s),
               part(old, {i + 1, n}, {i + 1, n}, s), part(old, {i + 1, n}, {i, i + 1}, s), s);
  return transposed_if(upper, kept, s);
}

}  // namespace mlx_cholesky
