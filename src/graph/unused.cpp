#include "graph/unused.h"

#include <limits>

namespace mlx_cholesky {

// The shorter axis first, so that a few large matrices still fill a GPU.
mx::array is_used(const mx::array& cotangent, mx::Stream s) {
  const bool is_wide = cotangent.shape(-2) < cotangent.shape(-1);
  return any_along(any_along(cotangent, is_wide ? -2 : -1, s), is_wide ? -1 : -2, s);
}

mx::array finite_unless(const mx::array& used, const mx::array& x, mx::Stream s) {
  const mx::array infinity(std::numeric_limits<double>::infinity(), x.dtype());
  const auto is_finite = mx::less(mx::abs(mx::stop_gradient(x, s), s), infinity, s);
  return keep(combine(mx::logical_or, used, is_finite, s), x, s);
}

// For a sound matrix with a zero cotangent, `x` is zero with or without the mask. Its derivative in
// that cotangent is not, so only the NaN of failed matrices may be masked out of derivatives.
mx::array share_of(const mx::array& used, const mx::array& x, mx::Stream s) {
  return keep(used, x, s, /*spares_zeros=*/true);
}

}  // namespace mlx_cholesky
