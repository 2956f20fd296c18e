// A series is eliminated in its natural order, which does the least work, and threads share the
// batch. The factor is A = U^T D U with a unit U, so that no root or quotient delays a solve.

#include "cpu/banded.h"

#include <cmath>
#include <numeric>

#include "cpu/batch.h"
#include "cpu/lapack.h"
#include "cpu/stack.h"
#include "metal/banded/rank.h"

namespace mlx_cholesky::cpu {
namespace {

// From here on, factoring a block repays the calls of BLAS, and the threads that they may wake.
constexpr int kLeastBlasBlock = 96;
constexpr int kPanelRows = 64;

// Calls f(length), with a constant for the shortest loops, whose set-up would outlast them.
template <typename F>
[[gnu::always_inline]] inline void with_length(int length, const F& f) {
  if (length == 1) return f(std::integral_constant<int, 1>());
  if (length == 2) return f(std::integral_constant<int, 2>());
  if (length == 3) return f(std::integral_constant<int, 3>());
  f(length);
}

template <typename T>
void subtract_multiple(T* __restrict y, T factor, const T* __restrict x, auto length) {
  for (int j = 0; j < length; ++j) y[j] -= factor * x[j];
}

// Eight sums can be taken side by side.
template <typename T>
T dot(const T* x, const T* y, auto length) {
  T sums[8] = {}, sum = 0;
  int j = 0;
  for (; j + 8 <= length; j += 8) {
    for (int i = 0; i < 8; ++i) sums[i] += x[j + i] * y[j + i];
  }
  if (j > 0) sum = std::accumulate(sums, sums + 8, sum);
  for (int i = length - 1; i >= j; --i) sum += x[i] * y[i];
  return sum;
}

// Row i has 1 / D(i), and then U's entries to the right of the diagonal.
template <typename T>
struct Factor {
  Factor(const Band& band, const Matrix<T>& array)
      : n(band.order),
        m(band.block()),
        reach(band.width - 1),
        pitch(m < kLeastBlasBlock ? band.width : 2 * m + 1),
        data(array.data),
        reciprocals(&array(3 * m, 0)) {}

  T* row(int64_t i) const { return data + i * pitch; }
  int rows(int top) const { return std::min(m, n - top); }

  // The entries of U in row `top + a`, where a block begins at `top`.
  int length(int top, int a) const { return std::min({reach, 2 * m - 1 - a, n - 1 - top - a}); }

  // With large blocks, rows are spaced so that a window on the band is a matrix.
  Matrix<T> window(int top, int left, int rows, int columns) const {
    return {row(top) + left, rows, columns, pitch - 1, 1};
  }

  void fail() const {
    std::fill(data, row(n), std::numeric_limits<T>::quiet_NaN());
    std::fill_n(reciprocals, n, std::numeric_limits<T>::quiet_NaN());
  }

  int n, m, reach;
  int64_t pitch;
  T* data;
  T* reciprocals;
};

template <typename T>
bool is_sound(T pivot) {
  return pivot >= kTiny<T> && pivot <= std::numeric_limits<T>::max();
}

template <typename T>
void load_block(const Factor<T>& f, bool has_blocks, const Matrix<T>& a, const Matrix<T>& below,
                int top) {
  for (int i = 0; i < f.rows(top); ++i) {
    T* row = f.row(top + i);
    const int length = f.length(top, i);
    if (f.m >= kLeastBlasBlock) std::fill_n(row, f.pitch, T{0});
    with_length(length, [&](auto length) {
      for (int j = 0; j <= length; ++j) {
        row[j] = !has_blocks   ? a(top + i, j)
                 : i + j < f.m ? a(top + i + j, i)
                               : below(top + i + j - f.m, i);
      }
    });
  }
}

template <typename T>
bool eliminate_rows(const Factor<T>& f, int top) {
  bool succeeds = true;
  for (int a = 0; a < f.rows(top); ++a) {
    T* row = f.row(top + a);
    succeeds &= is_sound(row[0]);
    const T inverse = row[0] = 1 / row[0];
    f.reciprocals[top + a] = std::sqrt(inverse);
    with_length(f.length(top, a), [&](auto length) {
      for (int j = 1; j <= length; ++j) {
        const T u = row[j] * inverse;
        subtract_multiple(row + j * f.pitch, u, row + j, length + 1 - j);
        row[j] = u;
      }
    });
  }
  return succeeds;
}

// A few rows of the block at a time, as in LAPACK's pbtrf.
template <typename T>
bool eliminate_panels(const Factor<T>& f, int top) {
  for (int first = 0; first < f.rows(top); first += kPanelRows) {
    const int rows = std::min(kPanelRows, f.rows(top) - first), at = top + first;
    const Matrix<T> l = f.window(at, 0, rows, rows).transposed();
    if (potrf(l) != 0) return false;
    if (const int rest = f.length(top, first + rows - 1); rest > 0) {
      trsm(l, Triangle::kLower, /*unit_diagonal=*/false, f.window(at, rows, rows, rest));
      syrk(f.window(at, rows, rows, rest).transposed(),
           f.window(at + rows, 0, rest, rest).transposed());
    }
  }
  for (int a = 0; a < f.rows(top); ++a) {
    T* row = f.row(top + a);
    if (!is_sound(row[0] * row[0])) return false;
    const T scale = f.reciprocals[top + a] = 1 / row[0];
    row[0] = scale;
    for (int j = 0, length = f.length(top, a); j <= length; ++j) row[j] *= scale;
  }
  return true;
}

// A tridiagonal matrix is one serial chain, which these two keep in registers.
template <typename T>
bool factor_tridiagonal(const Factor<T>& f, const Matrix<T>& diagonal, const Matrix<T>& below) {
  T taken = 0;
  for (int i = 0; i < f.n; ++i) {
    const T pivot = diagonal(i, 0) - taken, beside = i + 1 < f.n ? below(i, 0) : 0;
    if (!is_sound(pivot)) return false;
    taken = beside * (f.row(i)[1] = beside / pivot);
    f.reciprocals[i] = std::sqrt(f.row(i)[0] = 1 / pivot);
  }
  return true;
}

template <typename T>
void solve_tridiagonal(const Factor<T>& f, const Matrix<T>& b, T* x) {
  T last = x[0] = b(0, 0);
  for (int i = 1; i < f.n; ++i) x[i] = last = b(i, 0) - f.row(i - 1)[1] * last;
  last = 0;
  for (int i = f.n - 1; i >= 0; --i) x[i] = last = x[i] * f.row(i)[0] - f.row(i)[1] * last;
}

template <typename T>
bool cholesky(const Factor<T>& f, bool has_blocks, const Matrix<T>& a, const Matrix<T>& below) {
  if (f.reach == 1) return factor_tridiagonal(f, a, has_blocks ? below : a.block(0, 1, f.n, 1));
  load_block(f, has_blocks, a, below, 0);
  for (int top = 0; top < f.n; top += f.m) {
    load_block(f, has_blocks, a, below, top + f.m);
    if (!(f.m < kLeastBlasBlock ? eliminate_rows(f, top) : eliminate_panels(f, top))) return false;
  }
  return true;
}

// Reflects `rows` into the triangle `r`. `sums` has room for a row.
void reflect(const Matrix<double>& r, const Matrix<double>& rows, double* sums) {
  for (int64_t j = 0; j < r.columns; ++j) {
    double squares = 0;
    for (int64_t i = 0; i < rows.rows; ++i) squares += rows(i, j) * rows(i, j);
    if (squares < kTiny<double> * kTiny<float>) continue;
    const double root = -std::copysign(std::sqrt(r(j, j) * r(j, j) + squares), r(j, j));
    const double head = r(j, j) - root, weight = -1 / (root * head);
    r(j, j) = root;
    with_length(static_cast<int>(r.columns - 1 - j), [&](auto length) {
      for (int c = 0; c < length; ++c) sums[c] = head * r(j, j + 1 + c);
      for (int64_t i = 0; i < rows.rows; ++i)
        subtract_multiple(sums, -rows(i, j), &rows(i, j) + 1, length);
      subtract_multiple(&r(j, j) + 1, weight * head, sums, length);
      for (int64_t i = 0; i < rows.rows; ++i)
        subtract_multiple(&rows(i, j) + 1, weight * rows(i, j), sums, length);
    });
  }
}

// The rows in work are float64, since errors would add up along the series. `work` is `width` wide,
// and has the triangle, a step's rows and one more.
template <typename T>
bool qr(const Factor<T>& f, const Band& band, const Matrix<T>& rows, const Matrix<T>& squares,
        const Matrix<double>& work) {
  const int width = band.width, step = band.step;
  const Matrix<double> r = work.block(0, 0, width, width);
  const Matrix<double> fresh = work.block(width, 0, band.height, width);
  std::fill_n(r.data, r.rows * r.columns, 0.0);
  for (int64_t left = 0, top = 0; left < f.n; left += step, top += band.height) {
    for (int i = 0; i < band.height; ++i) {
      for (int j = 0; j < width; ++j) fresh(i, j) = left + j < f.n ? rows(top + i, j) : 0;
    }
    reflect(r, fresh, &work(work.rows - 1, 0));
    for (int i = 0; i < step; ++i) {
      const T pivot = static_cast<T>(std::abs(r(i, i))),
              epsilon = std::numeric_limits<T>::epsilon();
      if (!chol::is_independent(pivot, squares(left + i, 0), epsilon) || !is_sound(pivot * pivot))
        return false;
      const double scale = 1 / r(i, i);
      T* row = f.row(left + i);
      row[0] = static_cast<T>(scale * scale);
      for (int j = 1; j < width; ++j)
        row[j] = i + j < width ? static_cast<T>(r(i, i + j) * scale) : 0;
      f.reciprocals[left + i] = static_cast<T>(std::abs(scale));
    }
    for (int i = 0; i < width; ++i) {
      for (int j = i; j < width; ++j) r(i, j) = j + step < width ? r(i + step, j + step) : 0;
    }
  }
  return true;
}

template <typename T>
void solve(const Factor<T>& f, const Matrix<T>& b, const Matrix<T>& x) {
  const int k = static_cast<int>(x.columns);
  if (f.reach == 1 && k == 1) return solve_tridiagonal(f, b, x.data);
  for (int64_t j = 0; j < k; j += 16) {
    for (int64_t i = 0; i < f.n; ++i) {
      for (int64_t c = j; c < std::min<int64_t>(j + 16, k); ++c) x(i, c) = b(i, c);
    }
  }
  for (int top = 0; top < f.n; top += f.m) {
    for (int a = 0; a < f.rows(top); ++a) {
      const T* row = f.row(top + a);
      T* own = &x(top + a, 0);
      with_length(f.length(top, a), [&](auto length) {
        if (k == 1) return subtract_multiple(own + 1, *own, row + 1, length);
        for (int64_t j = 1; j <= length; ++j) subtract_multiple(own + j * k, row[j], own, k);
      });
    }
  }
  for (int top = (f.n - 1) / f.m * f.m; top >= 0; top -= f.m) {
    for (int a = f.rows(top) - 1; a >= 0; --a) {
      const T* row = f.row(top + a);
      T* own = &x(top + a, 0);
      with_length(f.length(top, a), [&](auto length) {
        if (k == 1) return void(*own = *own * row[0] - dot(row + 1, own + 1, length));
        for (int c = 0; c < k; ++c) own[c] *= row[0];
        for (int64_t j = length; j > 0; --j) subtract_multiple(own, row[j], own + j * k, k);
      });
    }
  }
}

// Takahashi's recurrence, in float64 since it compounds its rounding errors. With
// [W G] = U(t, t)^-1 [I U(t, t + 1)],
//   Z(t, t + 1) = -G Z(t + 1, t + 1),   Z(t, t) = [W / D, -Z(t, t + 1)] [W G]^T.
// `work` has 6 m^2 entries.
template <typename T>
void invert(const Factor<T>& f, auto m, const Matrix<T>& z, double* work) {
  const auto matrix = [&](int first, int blocks) {
    return Matrix<double>::packed(work + int64_t{first} * m * m, m, blocks * m);
  };
  const Matrix<double> u = matrix(0, 1), own = matrix(1, 1), gains = matrix(2, 2),
                       left = matrix(4, 2);
  const auto multiply = [&](const Matrix<double>& a, const Matrix<double>& b,
                            const Matrix<double>& c) {
    if (m > 4) return gemm(1.0, a, b, 0.0, c);
    for (int i = 0; i < m; ++i) {
      for (int j = 0; j < m; ++j) {
        double sum = 0;
        for (int k = 0; k < a.columns; ++k) sum += a(i, k) * b(k, j);
        c(i, j) = sum;
      }
    }
  };
  std::fill_n(own.data, int64_t{m} * m, 0.0);
  for (int top = (f.n - 1) / m * m; top >= 0; top -= m) {
    for (int i = 0; i < m; ++i) {
      const int length = f.length(top, i);
      const auto entry = [&](int j) {
        return j > i && j - i <= length ? f.row(top + i)[j - i] : T{0};
      };
      for (int j = 0; j < m; ++j) {
        u(i, j) = entry(j);
        gains(i, j) = i == j;
        gains(i, m + j) = entry(m + j);
      }
    }
    if (m > 16) trsm(u, Triangle::kUpper, /*unit_diagonal=*/true, gains);
    for (int i = m - 2; m <= 16 && i >= 0; --i) {
      for (int j = i + 1; j < m; ++j) subtract_multiple(&gains(i, 0), u(i, j), &gains(j, 0), 2 * m);
    }
    for (int j = 0; j < m; ++j) {
      const double inverse = top + j < f.n ? f.row(top + j)[0] : 1;
      for (int i = 0; i < m; ++i) left(i, j) = gains(i, j) * inverse;
    }
    multiply(gains.block(0, m, m, m), own, left.block(0, m, m, m));
    multiply(left, gains.transposed(), own);
    for (int i = 0; i < m; ++i) {
      for (int j = 0; j < m; ++j) {
        z(top + i, j) = static_cast<T>((own(i, j) + own(j, i)) / 2);
        z(top + i, m + j) = static_cast<T>(-left(i, m + j));
      }
    }
  }
}

// Each of the three products walks M's rows once.
template <typename T>
void multiply(const Band& band, BandResult result, const Matrix<T>& m, const Matrix<T>& x,
              const Matrix<T>& y) {
  if (result == BandResult::kX) std::fill_n(x.data, x.rows * x.columns, T{0});
  for (int64_t i = 0, left = 0; i < m.rows; left += band.step) {
    const int width = static_cast<int>(std::min(m.columns, x.rows - left));
    for (const int64_t end = i + band.height; i < end; ++i) {
      with_length(width, [&](auto length) {
        if (result == BandResult::kM) std::fill(&m(i, 0), &m(i + 1, 0), T{0});
        for (int64_t c = 0; c < x.columns; ++c) {
          if (result == BandResult::kY) {
            T sum = 0;
            for (int j = 0; j < length; ++j) sum += m(i, j) * x(left + j, c);
            y(i, c) = sum;
          } else if (const T value = y(i, c); result == BandResult::kX) {
            for (int j = 0; j < length; ++j) x(left + j, c) += m(i, j) * value;
          } else {
            for (int j = 0; j < length; ++j) m(i, j) += value * x(left + j, c);
          }
        }
      });
    }
  }
}

// Allocates the result, and queues work(a, b, result, scratch) for each of its matrices. `cost` is
// for each entry of one, and the scratch has so many rows and columns.
template <typename Work>
void queue_series(const mx::array& a, const mx::array& b, mx::array& out, double cost,
                  std::pair<int64_t, int64_t> room, mx::Stream stream, Work work) {
  allocate(out);
  if (out.size() == 0) return;
  with_element_type(out, [&]<typename T>(T) {
    const Stack<T> first(a, out), second(b, out), results(out);
    queue_batch(
        stream, results.size(), cost * out.shape(-2) * out.shape(-1), [&](Scratch& scratch) {
          return [=, own = scratch.matrix<double>(room.first, room.second)](
                     const Team&, int64_t i) { work(first[i], second[i], results[i], own); };
        });
  });
}

}  // namespace

void banded_factor(const Band& band, const mx::array& a, const mx::array& other, mx::array& factor,
                   mx::Stream stream) {
  const bool is_qr = band.form == Band::kRows;
  const std::pair room(is_qr ? band.width + band.height + 1 : 0, band.width);
  queue_series(a, other, factor, kCostOfEntry + band.width, room, stream,
               [=](const auto& a, const auto& other, const auto& out, const Matrix<double>& work) {
                 const Factor f(band, out);
                 std::fill(f.reciprocals + f.n, f.reciprocals + out.columns, 1);
                 const bool succeeds = is_qr ? qr(f, band, a, other, work)
                                             : cholesky(f, band.form == Band::kBlocks, a, other);
                 if (!succeeds) f.fail();
               });
}

void banded_solve(const Band& band, const mx::array& factor, const mx::array& b, mx::array& x,
                  mx::Stream stream) {
  queue_series(factor, b, x, 4 * (kCostOfEntry + band.width), {}, stream,
               [=](const auto& factor, const auto& b, const auto& x, const Matrix<double>&) {
                 solve(Factor(band, factor), b, x);
               });
}

void banded_inverse(const Band& band, const mx::array& factor, mx::array& z, mx::Stream stream) {
  const int m = band.block();
  queue_series(factor, factor, z, 4 * (kCostOfEntry + m), {6 * m, m}, stream,
               [=](const auto& factor, const auto&, const auto& z, const Matrix<double>& work) {
                 with_length(m, [&](auto m) { invert(Factor(band, factor), m, z, work.data); });
               });
}

void banded_product(const Band& band, BandResult result, const mx::array& a, const mx::array& b,
                    mx::array& c, mx::Stream stream) {
  queue_series(a, b, c, kCostOfEntry + 4 * a.shape(-1), {}, stream,
               [=](const auto& a, const auto& b, const auto& c, const Matrix<double>&) {
                 const bool is_m = result == BandResult::kM, is_y = result == BandResult::kY;
                 multiply(band, result, is_m ? c : a, is_m ? a : is_y ? b : c, is_y ? c : b);
               });
}

}  // namespace mlx_cholesky::cpu
