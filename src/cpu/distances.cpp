// |L^-1 (x - mean)|^2, for a few hundred points at a time.
#include <algorithm>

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

}  // namespace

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
          results[index](0, first + j) = static_cast<T>(sum);
        }
      };
    });
  });
}

}  // namespace mlx_cholesky::cpu
