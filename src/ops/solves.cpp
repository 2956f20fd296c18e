// Solves and inverses, with a triangular matrix or with a factor.
#include "ops/checks.h"
#include "primitives/masks.h"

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

}  // namespace mlx_cholesky
