// L L^T = A on LAPACK, with the same failure contract as the kernels.
#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/cpu.h"
#include "cpu/lapack.h"
#include "cpu/stack.h"

namespace mlx_cholesky::cpu {
namespace {

// Factors `l` in place, and returns the first pivot that is not positive and finite, or zero.
// LAPACK's own answer is not enough: infinity passes its test, and in OpenBLAS so does NaN.
template <typename T>
int64_t factor_in_place(const Matrix<T>& l) {
  const int64_t info = potrf(l);
  for (int64_t k = 0; k < (info == 0 ? l.rows : info - 1); ++k) {
    if (!(l(k, k) > 0 && std::isfinite(l(k, k)))) return k + 1;
  }
  return info;
}

struct Outcome {
  int64_t info;
  bool is_valid;
};

// Only the last pivot failed, so A may be semi-definite. LAPACK promises nothing about what a
// failed call leaves behind: factor the leading block again, then sum that pivot in double
// precision.
template <typename T>
Outcome factor_semidefinite(const Matrix<T>& a, const Matrix<T>& l) {
  const int64_t n = l.rows, last = n - 1;
  assign_part(a, Part::kLower, l);
  if (last > 0) {
    const Matrix<T> l00 = l.block(0, 0, last, last);
    if (const int64_t info = factor_in_place(l00)) return {info, false};
    trsm(l00, Part::kLower, /*unit_diagonal=*/false, l.block(last, 0, 1, last).transposed());
  }
  double pivot = a(last, last);
  for (int64_t j = 0; j < last; ++j) pivot -= double{l(last, j)} * l(last, j);

  constexpr double kEpsilon = std::numeric_limits<T>::epsilon();
  const double rounding = static_cast<double>(std::max<int64_t>(n, 32)) * kEpsilon * a(last, last);
  if (!std::isfinite(pivot) || pivot < -rounding) return {n, false};
  l(last, last) = pivot > 0 ? static_cast<T>(std::sqrt(pivot)) : T{0};
  return {pivot > 0 ? 0 : n, true};
}

template <typename T>
int32_t factor_matrix(const Matrix<T>& a, const Matrix<T>& l) {
  assign_part(a, Part::kLower, l);
  const int64_t info = factor_in_place(l);
  const Outcome outcome = info == l.rows ? factor_semidefinite(a, l) : Outcome{info, info == 0};
  if (!outcome.is_valid) fill_with_nan(l, Part::kLower);
  return static_cast<int32_t>(outcome.info);
}

}  // namespace

void factor(const mx::array& a, mx::array& l, mx::array* info, mx::Stream stream) {
  allocate(l);
  if (info != nullptr) allocate(*info);
  auto& encoder = mx::cpu::get_command_encoder(stream);
  int32_t* codes = info != nullptr && info->size() > 0 ? info->data<int32_t>() : nullptr;
  if (l.size() == 0) {
    if (codes != nullptr) encoder.dispatch([codes, n = info->size()] { std::fill_n(codes, n, 0); });
    return;
  }
  with_element_type(l, [&]<typename T>(T) {
    encoder.dispatch([as = Stack<T>(a, l), ls = Stack<T>(l), codes] {
      for (int64_t i = 0; i < ls.size(); ++i) {
        const int32_t code = factor_matrix(as[i], ls[i]);
        if (codes != nullptr) codes[i] = code;
      }
    });
  });
}

void factor_with_jitter(const mx::array& a, const mx::array& jitter, int tries, mx::array& l,
                        mx::array& added, mx::Stream stream) {
  allocate(l);
  allocate(added);
  if (added.size() == 0) return;
  auto& encoder = mx::cpu::get_command_encoder(stream);
  with_element_type(l, [&]<typename T>(T) {
    T* shifts = added.data<T>();
    if (l.size() == 0)
      return encoder.dispatch([shifts, n = added.size()] { std::fill_n(shifts, n, T{0}); });
    encoder.dispatch(
        [as = Stack<T>(a, l), jitters = Stack<T>(jitter, l), ls = Stack<T>(l), shifts, tries] {
          for (int64_t i = 0; i < ls.size(); ++i) {
            const Matrix<T> m = ls[i];
            for (int t = 0;; ++t) {
              shifts[i] = t == 0 ? 0 : static_cast<T>(jitters[i](0, 0) * std::pow(10.0, t - 1));
              assign_part(as[i], Part::kLower, m);
              for (int64_t k = 0; k < m.rows; ++k) m(k, k) += shifts[i];
              if (factor_in_place(m) == 0) break;
              if (t < tries) continue;
              fill_with_nan(m, Part::kLower);
              shifts[i] = std::numeric_limits<T>::quiet_NaN();
              break;
            }
          }
        });
  });
}

}  // namespace mlx_cholesky::cpu
