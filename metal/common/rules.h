// The numerical rules that the kernels and the CPU stream share. This is both C++ and Metal.
#ifndef MLX_CHOLESKY_RULES_H
#define MLX_CHOLESKY_RULES_H

namespace chol {

// How far rounding may move a pivot, as a fraction of its entry on the diagonal, in a matrix with
// `order` rows.
template <typename T>
constexpr T pivot_slack(long order, T epsilon) {
  return T(order > 32 ? order : 32) * epsilon;
}

// Whether a pivot, given by its root, is lost in the rounding of its entry on the diagonal. Such a
// pivot needs jitter, even if it is positive.
template <typename T>
constexpr bool is_noise(T root, T entry, T epsilon) {
  return root * root <= epsilon * entry;
}

// A pivoted factor fails if a row's remainder on the diagonal is negative by more than both this,
// which comes from the matrix's largest diagonal entry, and a share of the row's own `entry`.
template <typename T>
constexpr T indefinite_limit(T largest, T tolerance) {
  return largest / 1024 > tolerance ? largest / 1024 : tolerance;
}

template <typename T>
constexpr bool is_indefinite(T remainder, T entry, T limit) {
  return -remainder > limit && -remainder > entry / 16;
}

// What try number `index` adds to the diagonal: 0, jitter, 10 jitter, and so on. The power of ten
// is applied in stages, since it may overflow where the product does not.
template <typename T>
constexpr T jitter_of_try(T jitter, int index) {
  T power = 1;
  for (int done = 1; done < index; ++done) {
    power *= 10;
    if (done % 10 == 0) {
      jitter *= power;
      power = 1;
    }
  }
  return index == 0 ? T(0) : jitter * power;
}

}  // namespace chol

#endif
