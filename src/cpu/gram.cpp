// C = D^T diag(w) D, where D is X less a center in each row. BLAS takes some rows at a time, and
// their sums are added up in float64.
#include "cpu/batch.h"
#include "cpu/cpu.h"
#include "cpu/stack.h"
#include "cpu/triangles.h"

namespace mlx_cholesky::cpu {

void gram(const mx::array& x, const mx::array& weights, const mx::array& center, mx::array& c,
          mx::Stream stream) {
  allocate(c);
  const int64_t m = x.shape(-2), n = x.shape(-1), step = std::min(m, 2 * kTile);
  with_element_type(c, [&]<typename T>(T) {
    if (c.size() == 0 || m == 0) return queue_fill(stream, c, T{0});
    const Stack<T> xs(x, c), ws(weights, c), centers(center, c), cs(c);
    queue_batch(stream, cs.size(), m * n * (n / 2.0 + kCostOfEntry), [&](Scratch& scratch) {
      return [=, room = scratch.matrix<T>(2 * step, n), sums = scratch.matrix<double>(n, n)](
                 const Team& team, int64_t index) {
        const Matrix<T> from = xs[index], w = ws[index], mean = centers[index], to = cs[index];
        fill(sums, 0.0, Triangle::kLower);
        for (int64_t top = 0; top < m; top += step) {
          const int64_t rows = std::min(step, m - top);
          const Matrix<T> d = room.block(0, 0, rows, n), weighted = room.block(step, 0, rows, n);
          assign_triangle(team, from.block(top, 0, rows, n), Triangle::kFull, d);
          for (int64_t i = 0; i < rows; ++i) {
            const T weight = w.rows > 0 ? w(top + i, 0) : 1;
            for (int64_t j = 0; j < mean.columns; ++j) d(i, j) -= mean(0, j);
            for (int64_t j = 0; j < n; ++j) weighted(i, j) = weight * d(i, j);
          }
          multiply_triangles<T>(1, {weighted.transposed()}, {d}, 0, to, Triangle::kLower);
          for (int64_t i = 0; i < n; ++i) {
            for (int64_t j = 0; j <= i; ++j) sums(i, j) += to(i, j);
          }
        }
        copy_rows(sums, Triangle::kLower, to, 0, n);
        copy_rows(to.transposed(), Triangle::kUpper, to, 0, n);
      };
    });
  });
}

}  // namespace mlx_cholesky::cpu
