#include "cpu/guards.h"

#include <stdexcept>
#include <string>
#include <vector>

#include "cpu/blas_threads.h"
#include "cpu/potrf.h"
#include "cpu/stack.h"
#include "metal/common/rules.h"

namespace mlx_cholesky::cpu {
namespace {

// Names the matrix as Python would index it.
[[noreturn]] void refuse(std::string_view op, const mx::Shape& shape, int64_t matrix,
                         const std::string& fault) {
  std::string index;
  for (int axis = static_cast<int>(shape.size()) - 3; axis >= 0; matrix /= shape[axis--]) {
    index = std::to_string(matrix % shape[axis]) + (index.empty() ? "" : ", ") + index;
  }
  const std::string name = shape.size() == 2   ? "The matrix"
                           : shape.size() == 3 ? "Matrix " + index
                                               : "Matrix (" + index + ")";
  throw std::runtime_error("[linalg::" + std::string(op) + "] " + name + fault +
                           std::string(kHowToGetNan));
}

template <typename T>
bool is_finite(const Matrix<T>& a) {
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      if (!std::isfinite(a(i, j))) return false;
    }
  }
  return true;
}

// Factors in place, once the diagonal has grown by the fraction `shift`. A zero pivot over a zero
// column, both to within rounding, gives a zero column. Returns the pivot that failed, or zero.
template <typename T>
int64_t factor_with_zero_columns(const Matrix<T>& l, T shift) {
  constexpr int64_t kPanel = 64;
  constexpr T kEpsilon = std::numeric_limits<T>::epsilon();
  const int64_t n = l.rows;
  const T slack = std::max(chol::pivot_slack(1, kEpsilon), shift);
  std::vector<T> roots(n);
  for (int64_t k = 0; k < n; ++k) {
    roots[k] = std::sqrt(std::max(l(k, k), T{0}));
    l(k, k) += shift * l(k, k);
  }
  // Takes the columns from `first` up to j off `width` columns from j on.
  const auto update = [&](int64_t first, int64_t j, int64_t width) {
    if (first == j) return;
    gemm(T{-1}, l.block(j, first, n - j, j - first),
         l.block(j, first, width, j - first).transposed(), T{1}, l.block(j, j, n - j, width));
  };
  for (int64_t j = 0; j < n; ++j) {
    j % kPanel == 0 ? update(0, j, std::min(kPanel, n - j)) : update(j / kPanel * kPanel, j, 1);
    bool is_zero = l(j, j) <= kEpsilon * roots[j] * roots[j];
    for (int64_t i = j; i < n && is_zero; ++i)
      is_zero = std::abs(l(i, j)) <= slack * roots[i] * roots[j];
    if (!is_zero && !(l(j, j) > 0 && std::isfinite(l(j, j)))) return j + 1;
    const T root = is_zero ? 0 : std::sqrt(l(j, j));
    for (int64_t i = j + 1; i < n; ++i) l(i, j) = is_zero ? 0 : l(i, j) / root;
    l(j, j) = root;
  }
  return 0;
}

// Without pivoting, a small pivot can magnify the rounding of a semi-definite matrix until a later
// one is far below zero. Growing the diagonal, by no more than its slack, prevents that.
template <typename T>
int64_t factor_semidefinite(const Team& team, const Input<T>& a, const Matrix<T>& l) {
  if (factor_matrix(team, a, 0, l).is_valid) return 0;
  const T least = 4 * std::numeric_limits<T>::epsilon();
  const T most = chol::pivot_slack(l.rows, std::numeric_limits<T>::epsilon());
  int64_t info = 0;
  for (T shift = 0;; shift = std::clamp(8 * shift, least, most)) {
    info = factor_with_zero_columns(a.load(team, l), shift);
    if (info == 0 || shift == most) break;
  }
  info == 0 ? a.store(team, l) : assign_nan(l, Triangle::kLower);
  return info;
}

}  // namespace

void guard_factor(const mx::array& a, const mx::array& l, const mx::array& info, mx::array& checked,
                  mx::Stream stream) {
  checked.copy_shared_buffer(l);
  if (l.size() == 0) return;
  with_element_type(l, [&]<typename T>(T) {
    mx::cpu::get_command_encoder(stream).dispatch([as = Stack<T>(a, l), ls = Stack<T>(l),
                                                   codes = Stack<int32_t>(info, l),
                                                   shape = l.shape()] {
      for (int64_t i = 0; i < ls.size(); ++i) {
        if (codes[i](0, 0) == 0) continue;
        const Matrix<T> matrix = as[i], factor = ls[i];
        if (!std::isnan(factor(0, 0)) || !is_finite(matrix)) continue;
        if (const int64_t pivot =
                factor_semidefinite(Team(thread_limit()), Input<T>(matrix), factor)) {
          refuse("cholesky", shape, i,
                 " is not positive semi-definite: it fails at pivot " + std::to_string(pivot) +
                     ", counted from one.");
        }
      }
    });
  });
}

void guard_triangle(std::string_view op, const mx::array& a, mx::array& checked,
                    mx::Stream stream) {
  checked.copy_shared_buffer(a);
  if (a.size() == 0) return;
  with_element_type(a, [&]<typename T>(T) {
    mx::cpu::get_command_encoder(stream).dispatch([as = Stack<T>(a), shape = a.shape(),
                                                   op = std::string(op)] {
      for (int64_t i = 0; i < as.size(); ++i) {
        const Matrix<T> triangle = as[i];
        for (int64_t k = 0; k < triangle.rows; ++k) {
          if (triangle(k, k) != 0) continue;
          refuse(op, shape, i,
                 " is singular: pivot " + std::to_string(k + 1) + ", counted from one, is zero.");
        }
      }
    });
  });
}

}  // namespace mlx_cholesky::cpu
