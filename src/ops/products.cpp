// Products that never round to TF32, and that run on BLAS on a CPU stream.
#include "ops/checks.h"

namespace mlx_cholesky {

mx::array full_product(const mx::array& a, const mx::array& b, mx::Stream s) {
  common_dtype("multiply", {a, b}, s);
  return multiply({a}, {b}, Triangle::kFull, s);
}

mx::array add_full_product(const mx::array& addend, const mx::array& a, const mx::array& b,
                           int sign, mx::Stream s) {
  common_dtype("add_product", {addend, a, b}, s);
  if (sign != 1 && sign != -1) refuse("add_product", "sign must be 1 or -1. Received ", sign, ".");
  return add_product(addend, sign, {a}, {b}, Triangle::kFull, s);
}

}  // namespace mlx_cholesky
