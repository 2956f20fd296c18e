// L L^T = A for one matrix, with the same failure contract as the kernels.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/copy.h"
#include "cpu/lanes.h"
#include "cpu/lapack.h"

namespace mlx_cholesky::cpu {

// A + shift I. If a diagonal entry is tiny, rows and columns are scaled by powers of two.
template <typename T>
class Input {
 public:
  explicit Input(const Matrix<T>& a, T shift = 0) : a_(a), shift_(shift) {
    for (int64_t k = 0; k < a.rows; ++k) {
      is_scaled_ |= diagonal(k) > 0 && diagonal(k) < kTiny<T>;
    }
  }

  bool is_scaled() const { return is_scaled_; }
  T diagonal(int64_t k) const { return a_(k, k) + shift_; }

  // Row k and column k are divided by two to this power.
  int exponent(int64_t k) const {
    const bool has_one = is_scaled_ && diagonal(k) > 0 && std::isfinite(diagonal(k));
    return has_one ? std::ilogb(diagonal(k)) / 2 : 0;
  }

  // Copies the lower triangle into `l`'s upper one, and returns it as a column-major view. LAPACK
  // is much the faster in that layout.
  Matrix<T> load(const Team& team, const Matrix<T>& l) const {
    for_each_band(team, l, [&](int64_t top, int64_t height) {
      copy_rows(a_.transposed(), Triangle::kUpper, l, top, height);
    });
    const Matrix<T> work = l.transposed();
    for (int64_t i = 0; i < l.rows; ++i) {
      work(i, i) = diagonal(i);
      if (!is_scaled_) continue;
      for (int64_t j = 0; j <= i; ++j)
        work(i, j) = std::ldexp(work(i, j), -exponent(i) - exponent(j));
    }
    return work;
  }

  // Turns the factor in that view into the result.
  void store(const Team& team, const Matrix<T>& l) const {
    for_each_band(team, l, [&](int64_t top, int64_t height) {
      copy_rows(l.transposed(), Triangle::kLower, l, top, height);
    });
    zero_outside(team, l, Triangle::kLower);
    if (!is_scaled_) return;
    for (int64_t i = 0; i < l.rows; ++i) {
      for (int64_t j = 0; j <= i; ++j) l(i, j) = std::ldexp(l(i, j), exponent(i));
    }
  }

 private:
  Matrix<T> a_;
  T shift_;
  bool is_scaled_ = false;
};

// The first of `count` pivots, from 1, whose root is not finite and above `floor`, or zero.
template <typename T>
int64_t first_bad_pivot(const Matrix<T>& l, int64_t count, T floor = 0) {
  for (int64_t k = 0; k < count; ++k) {
    if (!(l(k, k) > floor && l(k, k) <= std::numeric_limits<T>::max())) return k + 1;
  }
  return 0;
}

// Factors `l` in place, and returns the first pivot that is not positive and finite, or zero.
// LAPACK's own answer is not enough: infinity passes its test, and in OpenBLAS so does NaN.
template <typename T>
int64_t factor_in_place(const Matrix<T>& l) {
  int64_t info = 0;
  if (l.rows <= lanes::kMaxRows) {
    lanes::factor(Group<T>(l), Group<T>(l));
  } else {
    info = potrf(l);
  }
  const int64_t earlier = first_bad_pivot(l, info == 0 ? l.rows : info - 1);
  return earlier != 0 ? earlier : info;
}

struct Outcome {
  int64_t info;
  bool is_valid;
};

// Only the last pivot failed, so A may be semi-definite. LAPACK promises nothing about what a
// failed call leaves behind: factor the leading block again, then sum that pivot in double
// precision.
template <typename T>
Outcome retry_last_pivot(const Matrix<T>& l, double slack) {
  const int64_t n = l.rows, last = n - 1;
  if (last > 0) {
    const Matrix<T> l00 = l.block(0, 0, last, last);
    if (const int64_t info = factor_in_place(l00)) return {info, false};
    trsm(l00, Triangle::kLower, /*unit_diagonal=*/false, l.block(last, 0, 1, last).transposed());
  }
  double pivot = l(last, last);
  for (int64_t j = 0; j < last; ++j) pivot -= double{l(last, j)} * l(last, j);
  if (!std::isfinite(pivot) || pivot < -slack) return {n, false};
  l(last, last) = pivot > 0 ? static_cast<T>(std::sqrt(pivot)) : T{0};
  return {pivot > 0 ? 0 : n, true};
}

// A last pivot down to -slack counts as zero.
template <typename T>
Outcome factor_matrix(const Team& team, const Input<T>& a, double slack, const Matrix<T>& l) {
  const int64_t info = factor_in_place(a.load(team, l));
  Outcome outcome{info, info == 0};
  if (info == l.rows) {
    outcome = retry_last_pivot(a.load(team, l), std::ldexp(slack, -2 * a.exponent(l.rows - 1)));
  }
  outcome.is_valid ? a.store(team, l) : assign_nan(l, Triangle::kLower);
  return outcome;
}

}  // namespace mlx_cholesky::cpu
