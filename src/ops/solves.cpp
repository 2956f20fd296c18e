// Solves, inverses and least squares.
#include "ops/checks.h"
#include "primitives/spd.h"

namespace mlx_cholesky {

mx::array solve_triangular(const mx::array& a, const mx::array& b, bool upper, bool unit_diagonal,
                           mx::Stream s) {
  check_system("solve_triangular", a, b, s);
  check_dtype("inv", a);  // MLX solves by inverting, and it is the inverse that refuses
  const System system(a, b, s);
  const Operand triangle{system.a, upper ? Triangle::kUpper : Triangle::kLower};
  const auto x = unit_diagonal ? solve_unit(triangle, system.b, s) : solve(triangle, system.b, s);
  return system.shaped_like_rhs(x, s);
}

mx::array cholesky_solve(const mx::array& l, const mx::array& b, bool upper, mx::Stream s) {
  check_system("cholesky_solve", l, b, s);
  check_dtype("cholesky_solve", l);
  const System system(l, b, s);
  const Operand lower{transposed_if(upper, system.a, s), Triangle::kLower};
  return system.shaped_like_rhs(solve(transposed(lower, s), solve(lower, system.b, s), s), s);
}

mx::array tri_inv(const mx::array& a, bool upper, mx::Stream s) {
  check_matrix("inv", "Inverses are", a, s);
  return transposed_if(upper, invert(transposed_if(upper, a, s), s), s);
}

mx::array cholesky_inv(const mx::array& l, bool upper, mx::Stream s) {
  check_matrix("cholesky_inv", "Cholesky inverse is", l, s);
  return inverse_from_factor(transposed_if(upper, l, s), s);
}

mx::array solve_spd(const mx::array& a, const mx::array& b, bool upper, mx::Stream s) {
  check_system("solve_spd", a, b, s);
  check_dtype("solve_spd", a);
  const System system(a, b, s);
  common_batch("solve_spd", "a and b", batch_shape(a), batch_shape(system.b));
  const Factored f = factored(transposed_if(upper, system.a, s), s);
  return system.shaped_like_rhs(spd_solve(f, system.b, s), s);
}

mx::array inv_spd(const mx::array& a, bool upper, mx::Stream s) {
  check_matrix("inv_spd", "Inverses are", a, s);
  return spd_inverse(factored(transposed_if(upper, a, s), s), s);
}

mx::array lstsq(const mx::array& a, const mx::array& b, const ArrayOrNumber& ridge, mx::Stream s) {
  constexpr std::string_view op = "lstsq";
  check_stack(op, a);
  if (b.ndim() == 0 || b.shape(b.ndim() == 1 ? -1 : -2) != a.shape(-2)) {
    refuse(op, "b must have shape (m,) or (..., m, k), where a with shape ", a.shape(),
           " has m rows. Received array with shape ", b.shape(), ".");
  }
  const auto ridges = checked_amounts(op, "ridge", ridge, common_dtype(op, {a, b}, s), s);
  const bool has_ridge = ridge.index() == 0 || std::get<double>(ridge) > 0;
  const System system(a, b, s);
  common_batch(op, "a and b, and of ridge,",
               common_batch(op, "a and b", batch_shape(a), batch_shape(system.b)),
               batch_shape(ridges));
  return system.shaped_like_rhs(
      least_squares(system.a, system.b, has_ridge ? std::optional(ridges) : std::nullopt, s), s);
}

}  // namespace mlx_cholesky
