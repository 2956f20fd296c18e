// Log-determinants, and the steps of a Gaussian's density. Sums are taken in float64.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "cpu/batch.h"
#include "cpu/cpu.h"
#include "cpu/lapack.h"
#include "cpu/stack.h"

namespace mlx_cholesky::cpu {
namespace {

// Enough columns for BLAS to run near its peak.
constexpr int64_t kPoints = 256;

// With its one row or its one column repeated, if it has only one.
template <typename T>
Matrix<T> repeated(Matrix<T> m) {
  if (m.rows == 1) m.row_stride = 0;
  if (m.columns == 1) m.column_stride = 0;
  return m;
}

// Sets each entry of `value` to the sum of term(its index, i) over i < n.
template <typename T, typename Term>
void queue_sums(mx::array& value, int64_t n, mx::Stream stream, const Term& term) {
  allocate(value);
  queue_batch(stream, value.size(), 4 * kCostOfEntry * n, [&](Scratch&) {
    return [=, sums = value.data<T>()](const Team&, int64_t index) {
      const auto own = term(index);
      double sum = 0;
      for (int64_t i = 0; i < n; ++i) sum += own(i);
      sums[index] = static_cast<T>(sum);
    };
  });
}

}  // namespace

void log_determinant(const mx::array& l, mx::array& value, mx::Stream stream) {
  with_element_type(value, [&]<typename T>(T) {
    queue_sums<T>(value, l.shape(-1), stream, [ls = Stack<T>(l, value)](int64_t index) {
      return [l = ls[index]](int64_t i) { return 2 * std::log(std::abs(l(i, i))); };
    });
  });
}

void log_density(const mx::array& diagonal, const mx::array& z, const mx::array& deviation,
                 mx::array& value, mx::Stream stream) {
  with_element_type(value, [&]<typename T>(T) {
    const Stack<T> diagonals(diagonal, value), zs(z, value), deviations(deviation, value);
    queue_sums<T>(value, z.shape(-2), stream, [=](int64_t index) {
      return [d = diagonals[index], z = zs[index], x = deviations[index]](int64_t i) {
        const double square =
            std::isnan(z(i, 0)) ? std::abs(x(i, 0)) + INFINITY : double{z(i, 0)} * z(i, 0);
        return -std::log(std::abs(d(i, 0))) - (square + std::log(2 * std::numbers::pi)) / 2;
      };
    });
  });
}

void density_gradient(const mx::array& l, const mx::array& alpha, const mx::array& weight,
                      mx::array& g, mx::Stream stream) {
  mx::array w = temporary(l.shape(), l.dtype(), stream);
  invert(l, w, stream);
  multiply(transposed(w), Triangle::kUpper, w, Triangle::kLower, g, Triangle::kMirrored, stream);
  if (g.size() == 0) return;
  with_element_type(g, [&]<typename T>(T) {
    const Stack<T> alphas(alpha, g), weights(weight, g), gs(g);
    queue_batch(stream, gs.size(), kCostOfEntry * g.shape(-1) * g.shape(-1), [&](Scratch&) {
      return [=](const Team&, int64_t index) {
        const Matrix<T> a = alphas[index], m = gs[index];
        const T half = weights[index](0, 0) / 2;
        if (half == 0) return fill(m, T{0});
        for (int64_t i = 0; i < m.rows; ++i) {
          for (int64_t j = 0; j < m.rows; ++j) m(i, j) = half * (a(i, 0) * a(j, 0) - m(i, j));
        }
      };
    });
  });
}

// A few hundred points at a time.
void distances(const mx::array& l, const mx::array& x, const mx::array& mean, mx::array& squares,
               mx::Stream stream) {
  allocate(squares);
  const int64_t n = l.shape(-1), points = squares.shape(-1), pieces = ceil_div(points, kPoints);
  with_element_type(squares, [&]<typename T>(T) {
    if (n == 0 || squares.size() == 0) return queue_fill(stream, squares, T{0});
    const Stack<T> ls(l, squares), xs(x, squares), means(mean, squares), results(squares);
    const double cost = kPoints * n * (n / 2.0 + kCostOfEntry);
    queue_batch(stream, results.size() * pieces, cost, [&](Scratch& scratch) {
      return [=, factors = BlasOperand<T>(ls, Triangle::kLower, scratch),
              room = scratch.matrix<T>(kPoints, n)](const Team& team, int64_t item) mutable {
        const int64_t index = item / pieces, first = item % pieces * kPoints;
        const Matrix<T> z = room.block(0, 0, std::min(kPoints, points - first), n);
        const Matrix<T> from = repeated(xs[index]), centre = repeated(means[index]);
        for (int64_t j = 0; j < z.rows; ++j) {
          for (int64_t i = 0; i < n; ++i) z(j, i) = from(i, first + j) - centre(i, first + j);
        }
        trsm(factors.get(team, index), Triangle::kLower, /*unit_diagonal=*/false, z.transposed());
        for (int64_t j = 0; j < z.rows; ++j) {
          double sum = 0;
          for (int64_t i = 0; i < n; ++i) sum += double{z(j, i)} * z(j, i);
          // A NaN in z stands for an overflow, unless the deviation has one too.
          if (std::isnan(sum)) {
            sum = INFINITY;
            for (int64_t i = 0; i < n; ++i)
              sum += std::abs(from(i, first + j) - centre(i, first + j));
          }
          results[index](0, first + j) = static_cast<T>(sum);
        }
      };
    });
  });
}

}  // namespace mlx_cholesky::cpu
