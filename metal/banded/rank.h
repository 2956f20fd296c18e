// When a QR has lost its rank. This is both C++ and Metal.
#ifndef MLX_CHOLESKY_RANK_H
#define MLX_CHOLESKY_RANK_H

namespace chol {

// Whether a pivot stands clear of the rounding errors in its column, whose squares add up to
// `squares`. It does not if either is NaN.
template <typename T>
constexpr bool is_independent(T pivot, T squares, T epsilon) {
  const T least = pivot / (32 * epsilon);
  return least * least > squares;
}

}  // namespace chol

#endif
