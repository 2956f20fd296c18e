// Triangular solves and inverses on BLAS and LAPACK. A singular matrix gives NaN: left to
// themselves, some libraries skip the division where the numerator is zero.
#include <algorithm>

#include "cpu/cpu.h"
#include "cpu/lapack.h"
#include "cpu/stack.h"

namespace mlx_cholesky::cpu {
namespace {

// The most columns in one call, which keeps a folded batch within BLAS's 32-bit sizes.
constexpr int64_t kMaxFoldedColumns = 1 << 16;

// From this many columns on, a matrix of right-hand sides keeps BLAS busy by itself.
constexpr int kWideColumns = 64;

template <typename T>
bool is_singular(const Matrix<T>& a) {
  for (int64_t k = 0; k < a.rows; ++k) {
    if (a(k, k) == 0) return true;
  }
  return false;
}

template <typename T>
class Solver {
 public:
  Solver(const mx::array& a, Part triangle, bool unit_diagonal, const mx::array& b, mx::array& x,
         mx::Stream stream)
      : as_(Stack<T>(a, x), triangle, /*needs_zeros=*/false, stream),
        triangle_(triangle),
        unit_diagonal_(unit_diagonal),
        bs_(b, x),
        xs_(x),
        run_(x.shape(-1) < kWideColumns ? Stack<T>(a, x).repeats() : 1) {
    if (run_ > 1 && x.shape(-1) > 1) transpose_ = scratch<T>(x.shape(-1), x.shape(-2), stream);
  }

  void operator()() {
    const int64_t limit = std::max<int64_t>(kMaxFoldedColumns / xs_[0].columns, 1);
    for (int64_t i = 0; i < xs_.size();) {
      const int64_t count = std::min(run_ - i % run_, limit);
      const Matrix<T> a = as_[i];
      if (!unit_diagonal_ && is_singular(a)) {
        for (int64_t j = i; j < i + count; ++j) fill_with_nan(xs_[j], Part::kFull);
      } else if (count == 1) {
        const Matrix<T> x = xs_[i];
        copy_part(bs_[i], Part::kFull, x);
        trsm(a, triangle_, unit_diagonal_, x);
      } else {
        solve_together(a, i, count);
      }
      i += count;
    }
  }

 private:
  // Solves `count` systems that share A in one call, which reads A once. Stored column by column,
  // their right-hand sides form one wide matrix in the result's own memory.
  void solve_together(const Matrix<T>& a, int64_t first, int64_t count) {
    const int64_t n = a.rows, columns = xs_[0].columns;
    const auto stored = [&](int64_t i) { return Matrix<T>::packed(xs_[i].data, columns, n); };
    for (int64_t i = first; i < first + count; ++i) {
      copy_part(bs_[i].transposed(), Part::kFull, stored(i));
    }
    trsm(a, triangle_, unit_diagonal_,
         Matrix<T>::packed(xs_[first].data, count * columns, n).transposed());
    if (columns == 1) return;
    for (int64_t i = first; i < first + count; ++i) {
      copy_part(stored(i), Part::kFull, transpose_);
      copy_part(transpose_.transposed(), Part::kFull, xs_[i]);
    }
  }

  BlasOperand<T> as_;
  Part triangle_;
  bool unit_diagonal_;
  Stack<T> bs_;
  Stack<T> xs_;
  int64_t run_;  // how many systems in a row are solved together
  Matrix<T> transpose_{};
};

}  // namespace

void solve(const mx::array& a, Part triangle, bool unit_diagonal, const mx::array& b, mx::array& x,
           mx::Stream stream) {
  allocate(x);
  if (x.size() == 0) return;
  with_element_type(x, [&]<typename T>(T) {
    mx::cpu::get_command_encoder(stream).dispatch(
        Solver<T>(a, triangle, unit_diagonal, b, x, stream));
  });
}

void invert(const mx::array& l, mx::array& w, mx::Stream stream) {
  allocate(w);
  if (w.size() == 0) return;
  with_element_type(w, [&]<typename T>(T) {
    mx::cpu::get_command_encoder(stream).dispatch([ls = Stack<T>(l, w), ws = Stack<T>(w)] {
      for (int64_t i = 0; i < ws.size(); ++i) {
        const Matrix<T> inverse = ws[i];
        assign_part(ls[i], Part::kLower, inverse);
        if (!trtri(inverse)) fill_with_nan(inverse, Part::kLower);
      }
    });
  });
}

}  // namespace mlx_cholesky::cpu
