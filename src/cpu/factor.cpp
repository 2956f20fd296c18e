// L L^T = A, with or without jitter, and with the same failure contract as the kernels.
#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/batch.h"
#include "cpu/cpu.h"
#include "cpu/lapack.h"
#include "cpu/stack.h"
#include "cpu/tiled.h"

namespace mlx_cholesky::cpu {
namespace {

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
int64_t factor_in_place(const Team& team, const Matrix<T>& l) {
  int64_t info = 0;
  if (l.rows <= lanes::kMaxRows) {
    lanes::factor(Group<T>(l), Group<T>(l));
  } else {
    info = tiled::factor(team, l);
  }
  const int64_t earlier = first_bad_pivot(l, info == 0 ? l.rows : info - 1);
  return earlier != 0 ? earlier : info;
}

// A + shift I. If a diagonal entry is tiny, rows and columns are scaled by powers of two.
template <typename T>
class Input {
 public:
  Input(const Matrix<T>& a, T shift) : a_(a), shift_(shift) {
    for (int64_t k = 0; k < a.rows; ++k) {
      is_scaled_ |= diagonal(k) > 0 && diagonal(k) < kTiny<T>;
    }
  }

  bool is_scaled() const { return is_scaled_; }

  void load(const Team& team, const Matrix<T>& l) const {
    assign_part(team, a_, Part::kLower, l);
    for (int64_t i = 0; i < l.rows; ++i) {
      l(i, i) = diagonal(i);
      if (!is_scaled_) continue;
      for (int64_t j = 0; j <= i; ++j) l(i, j) = std::ldexp(l(i, j), -exponent(i) - exponent(j));
    }
  }

  void unscale(const Matrix<T>& l) const {
    if (!is_scaled_) return;
    for (int64_t i = 0; i < l.rows; ++i) {
      for (int64_t j = 0; j <= i; ++j) l(i, j) = std::ldexp(l(i, j), exponent(i));
    }
  }

 private:
  T diagonal(int64_t k) const { return a_(k, k) + shift_; }

  int exponent(int64_t k) const {
    return diagonal(k) > 0 && std::isfinite(diagonal(k)) ? std::ilogb(diagonal(k)) / 2 : 0;
  }

  Matrix<T> a_;
  T shift_;
  bool is_scaled_ = false;
};

struct Outcome {
  int64_t info;
  bool is_valid;
};

// Only the last pivot failed, so A may be semi-definite. LAPACK promises nothing about what a
// failed call leaves behind: factor the leading block again, then sum that pivot in double
// precision.
template <typename T>
Outcome factor_semidefinite(const Team& team, const Input<T>& a, const Matrix<T>& l) {
  const int64_t n = l.rows, last = n - 1;
  a.load(team, l);
  if (last > 0) {
    const Matrix<T> l00 = l.block(0, 0, last, last);
    if (const int64_t info = factor_in_place(team, l00)) return {info, false};
    trsm(l00, Part::kLower, /*unit_diagonal=*/false, l.block(last, 0, 1, last).transposed());
  }
  const double corner = l(last, last);
  double pivot = corner;
  for (int64_t j = 0; j < last; ++j) pivot -= double{l(last, j)} * l(last, j);

  constexpr double kEpsilon = std::numeric_limits<T>::epsilon();
  const double rounding = static_cast<double>(std::max<int64_t>(n, 32)) * kEpsilon * corner;
  if (!std::isfinite(pivot) || pivot < -rounding) return {n, false};
  l(last, last) = pivot > 0 ? static_cast<T>(std::sqrt(pivot)) : T{0};
  return {pivot > 0 ? 0 : n, true};
}

// Returns `info`. With `attempted`, `l` holds what lanes::factor made of this input.
template <typename T>
int32_t factor_matrix(const Team& team, const Input<T>& a, const Matrix<T>& l, bool attempted) {
  int64_t info;
  if (attempted && !a.is_scaled()) {
    info = first_bad_pivot(l, l.rows);
  } else {
    a.load(team, l);
    info = factor_in_place(team, l);
  }
  const Outcome outcome =
      info == l.rows ? factor_semidefinite(team, a, l) : Outcome{info, info == 0};
  outcome.is_valid ? a.unscale(l) : assign_nan(l, Part::kLower);
  return static_cast<int32_t>(outcome.info);
}

// Queues the factors of a non-empty stack, and calls then(team, i, info) after each.
template <typename T, typename Then>
void queue_factors(const Stack<T>& as, const Stack<T>& ls, mx::Stream stream, const Then& then) {
  const double n = static_cast<double>(ls[0].rows), cost = n * n * (n / 6 + kCostOfEntry);
  if (n > lanes::kMaxRows) {
    return queue_batch(stream, ls.size(), cost, [&](Scratch&) {
      return [=](const Team& team, int64_t i) {
        then(team, i, factor_matrix(team, Input<T>(as[i], 0), ls[i], /*attempted=*/false));
      };
    });
  }
  queue_batch(stream, ls.groups(), cost * kLanes<T>, [&](Scratch&) {
    return [=](const Team& team, int64_t group) {
      lanes::factor(as.group(group), ls.group(group));

      for (int64_t i = group * kLanes<T>; i < std::min((group + 1) * kLanes<T>, ls.size()); ++i) {
        const Matrix<T> l = ls[i];
        const bool is_done = first_bad_pivot(l, l.rows, std::sqrt(2 * kTiny<T>)) == 0;
        then(team, i, is_done ? 0 : factor_matrix(team, Input<T>(as[i], 0), l, /*attempted=*/true));
      }
    };
  });
}

// Returns the first multiple of `jitter` with which A factors, or NaN.
template <typename T>
T retry(const Team& team, const Matrix<T>& a, double jitter, int tries, const Matrix<T>& l) {
  for (int t = 0; t < tries; ++t, jitter *= 10) {
    const T added = static_cast<T>(jitter);
    if (jitter == 0 || !std::isfinite(added)) break;  // no later try could succeed
    if (factor_matrix(team, Input<T>(a, added), l, /*attempted=*/false) == 0) return added;
  }
  assign_nan(l, Part::kLower);
  return std::numeric_limits<T>::quiet_NaN();
}

}  // namespace

void factor(const mx::array& a, mx::array& l, mx::array* info, mx::Stream stream) {
  allocate(l);
  if (info != nullptr) allocate(*info);
  if (l.size() == 0) {
    if (info != nullptr) queue_fill(stream, *info, int32_t{0});
    return;
  }
  int32_t* codes = info != nullptr ? info->data<int32_t>() : nullptr;
  with_element_type(l, [&]<typename T>(T) {
    queue_factors(Stack<T>(a, l), Stack<T>(l), stream,
                  [codes](const Team&, int64_t i, int32_t code) {
                    if (codes != nullptr) codes[i] = code;
                  });
  });
}

void factor_with_jitter(const mx::array& a, const mx::array& jitter, int tries, mx::array& l,
                        mx::array& added, mx::Stream stream) {
  allocate(l);
  allocate(added);
  with_element_type(l, [&]<typename T>(T) {
    if (l.size() == 0) return queue_fill(stream, added, T{0});
    const Stack<T> as(a, l), jitters(jitter, l), ls(l);
    T* shifts = added.data<T>();
    queue_factors(as, ls, stream, [=](const Team& team, int64_t i, int32_t code) {
      shifts[i] = code == 0 ? 0 : retry(team, as[i], jitters[i](0, 0), tries, ls[i]);
    });
  });
}

}  // namespace mlx_cholesky::cpu
