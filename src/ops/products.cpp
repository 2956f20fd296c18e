// Products that never round to TF32, and that run on BLAS on a CPU stream.
#include "ops/checks.h"

namespace mlx_cholesky {

mx::array gram(const mx::array& x, const std::optional<mx::array>& weights,
               const std::optional<mx::array>& center, mx::Stream s) {
  constexpr std::string_view op = "gram";
  const bool is_half = x.dtype() == mx::float16 || x.dtype() == mx::bfloat16;
  const auto wide = is_half ? mx::astype(x, mx::float32, s) : x;
  check_stack(op, wide);
  const mx::Dtype dtype =
      common_dtype(op, {wide, weights.value_or(wide), center.value_or(wide)}, s);
  mx::Shape batch = batch_shape(x);
  // A vector with an entry for each index of x's `axis`, as a matrix that broadcasts against x.
  const auto along = [&](int axis, const char* name, const std::optional<mx::array>& v) {
    if (!v) return v;
    if (v->ndim() == 0 || v->shape(-1) != x.shape(axis)) {
      refuse(op, name, " must have shape (..., ", x.shape(axis), "), for x with shape ", x.shape(),
             ". Received array with shape ", v->shape(), ".");
    }
    const auto matrix = mx::expand_dims(mx::astype(*v, dtype, s), -3 - axis, s);
    batch = common_batch(op, "x, weights and center", batch, batch_shape(matrix));
    return std::optional(matrix);
  };
  return weighted_gram(mx::astype(wide, dtype, s), along(-2, "weights", weights),
                       along(-1, "center", center), s);
}

mx::array true_matmul(const mx::array& a, const mx::array& b, mx::Stream s) {
  constexpr std::string_view op = "matmul";
  if (a.ndim() == 0 || b.ndim() == 0 || a.shape(-1) != b.shape(b.ndim() == 1 ? -1 : -2)) {
    refuse(op, "Last dimension of first input with shape ", a.shape(),
           " must match second to last dimension of second input with shape ", b.shape(), ".");
  }
  common_dtype(op, {a, b}, s);
  const System system(a.ndim() == 1 ? mx::expand_dims(a, 0, s) : a, b, s);
  common_batch(op, "a and b", batch_shape(system.a), batch_shape(system.b));
  const auto c = multiply({system.a}, {system.b}, Triangle::kFull, s);
  return system.shaped_like_rhs(a.ndim() == 1 ? mx::squeeze(c, -2, s) : c, s);
}

mx::array add_full_product(const mx::array& addend, const mx::array& a, const mx::array& b,
                           int sign, mx::Stream s) {
  common_dtype("add_product", {addend, a, b}, s);
  if (sign != 1 && sign != -1) refuse("add_product", "sign must be 1 or -1. Received ", sign, ".");
  return add_product(addend, sign, {a}, {b}, Triangle::kFull, s);
}

}  // namespace mlx_cholesky
