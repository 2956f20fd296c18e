// A second try at the matrices that a factorization has failed on, which may be semi-definite.
#include "cpu/batch.h"
#include "cpu/potrf.h"
#include "cpu/stack.h"
#include "metal/common/rules.h"

namespace mlx_cholesky::cpu {
namespace {

template <typename T>
bool is_finite(const Matrix<T>& a) {
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      if (!std::isfinite(a(i, j))) return false;
    }
  }
  return true;
}

// The roots of the diagonal, and for each row the sum of its squared correlations.
template <typename T>
void measure_rows(const Matrix<T>& a, T* roots, T* squares) {
  for (int64_t k = 0; k < a.rows; ++k) {
    roots[k] = std::sqrt(std::max(a(k, k), T{0}));
    squares[k] = 1;
  }
  for (int64_t j = 0; j < a.rows; ++j) {
    for (int64_t i = j + 1; i < a.rows; ++i) {
      const T bound = roots[i] * roots[j];
      const T correlation = bound > 0 ? a(i, j) / bound : 0;
      squares[i] += correlation * correlation;
      squares[j] += correlation * correlation;
    }
  }
}

// Factors in place, once each diagonal entry has grown by the fraction `shift(row)`. A zero pivot
// over a zero column, both to within rounding, gives a zero column. Returns the pivot that failed,
// or zero.
template <typename T, typename Shift>
int64_t factor_with_zero_columns(const Matrix<T>& l, const T* roots, Shift shift) {
  constexpr T kEpsilon = std::numeric_limits<T>::epsilon();
  const int64_t n = l.rows;
  for (int64_t k = 0; k < n; ++k) l(k, k) += shift(k) * l(k, k);
  for (int64_t j = 0; j < n; ++j) {
    // As in a recursion by halves, the last `width` columns are taken off the next so many.
    if (const int64_t width = j & -j) {
      const int64_t next = std::min(width, n - j);
      const Matrix<T> top = l.block(j, j - width, next, width);
      syrk(top, l.block(j, j, next, next));
      if (const int64_t rest = n - j - next) {
        gemm(T{-1}, l.block(j + next, j - width, rest, width), top.transposed(), T{1},
             l.block(j + next, j, rest, next));
      }
    }
    const T slack = std::max(chol::pivot_slack(1, kEpsilon), shift(j));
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
int64_t factor_semidefinite(const Team& team, const Input<T>& a, const Matrix<T>& l, T* roots,
                            T* squares) {
  constexpr T kEpsilon = std::numeric_limits<T>::epsilon();
  const T most = chol::pivot_slack(l.rows, kEpsilon);
  // Rounding errors scale with the entries, so the second try grows each row by sqrt(n) eps / 3
  // times the norm of its correlations. The 3 is empirical: it suffices for most kernel
  // and Gram matrices, and the last try takes the rest.
  const auto usual = [&](int64_t k) {
    return std::min(most, std::sqrt(kEpsilon * most * squares[k]) / 3);
  };
  const Matrix<T> first = a.load(team, l);
  measure_rows(first, roots, squares);
  int64_t info = factor_with_zero_columns(first, roots, [](int64_t) { return T{0}; });
  if (info) info = factor_with_zero_columns(a.load(team, l), roots, usual);
  if (info) info = factor_with_zero_columns(a.load(team, l), roots, [&](int64_t) { return most; });
  info == 0 ? a.store(team, l) : assign_nan(l, Triangle::kLower);
  return info;
}

}  // namespace

void retry_factor(const mx::array& a, mx::array& l, mx::array& info, mx::Stream stream) {
  if (l.size() == 0) return;
  with_element_type(l, [&]<typename T>(T) {
    const Stack<T> as(a, l), ls(l);
    const Stack<int32_t> codes(info, l);
    Scratch scratch(stream);
    T* roots = scratch.vector<T>(l.shape(-1));
    T* squares = scratch.vector<T>(l.shape(-1));
    mx::cpu::get_command_encoder(stream).dispatch([=] {
      for (int64_t i = 0; i < ls.size(); ++i) {
        // A broadcast view repeats its matrices. Those that have had their try are not positive.
        int32_t& code = codes[i](0, 0);
        if (code <= 0) continue;
        const bool needs_try = std::isnan(ls[i](0, 0)) && is_finite(as[i]);
        code = needs_try ? -factor_semidefinite(Team(thread_limit()), Input<T>(as[i]), ls[i], roots,
                                                squares)
                         : 0;
      }
    });
  });
}

}  // namespace mlx_cholesky::cpu
