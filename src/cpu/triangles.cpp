#include "cpu/triangles.h"

#include <algorithm>

#include "cpu/copy.h"
#include "cpu/lapack.h"

namespace mlx_cholesky::cpu {

template <typename T>
void Operand<T>::copy_diagonal(const Team& team) const {
  team.for_each_run(values.rows, kTile, [&](int64_t top, int64_t side) {
    assign_triangle(Team(1), values.block(top, top, side, side), triangle,
                    diagonal.block(top, 0, side, side));
  });
}

// Tiles outside C's triangle are skipped, and each of the others sums only over the range where
// neither operand is zero. A diagonal tile of an operand is at one end of that range.
template <typename T>
void multiply_triangles(T alpha, const Operand<T>& a, const Operand<T>& b, T beta,
                        const Matrix<T>& c, Triangle c_triangle) {
  const bool is_full = c_triangle == Triangle::kFull;
  const int64_t depth = a.values.columns;
  const int64_t height = is_full && a.triangle == Triangle::kFull ? c.rows : kTile;
  const int64_t width = is_full && b.triangle == Triangle::kFull ? c.columns : kTile;
  const int64_t across = ceil_div(c.columns, width);
  for (int64_t piece = 0; piece < ceil_div(c.rows, height) * across; ++piece) {
    const int64_t top = piece / across * height, bottom = std::min(top + height, c.rows);
    const int64_t left = piece % across * width, right = std::min(left + width, c.columns);
    if (!is_full && left >= bottom) continue;
    const int64_t first = std::max(a.triangle == Triangle::kUpper ? top : 0,
                                   b.triangle == Triangle::kLower ? left : 0);
    const int64_t last = std::min(a.triangle == Triangle::kLower ? bottom : depth,
                                  b.triangle == Triangle::kUpper ? right : depth);
    const Matrix<T> tile = c.block(top, left, bottom - top, right - left);
    if (first >= last && beta == 0) fill(tile, T{0});
    for (int64_t k = first, end; k < last; k = end) {
      end = last;
      if (a.triangle != Triangle::kFull && k <= top) end = std::min(end, k < top ? top : bottom);
      if (b.triangle != Triangle::kFull && k <= left) end = std::min(end, k < left ? left : right);
      gemm(alpha, a.block(top, k, tile.rows, end - k), b.block(k, left, end - k, tile.columns),
           k == first ? beta : T{1}, tile);
    }
  }
}

template struct Operand<float>;
template struct Operand<double>;
template void multiply_triangles(float, const Operand<float>&, const Operand<float>&, float,
                                 const Matrix<float>&, Triangle);
template void multiply_triangles(double, const Operand<double>&, const Operand<double>&, double,
                                 const Matrix<double>&, Triangle);

}  // namespace mlx_cholesky::cpu
