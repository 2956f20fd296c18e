#include "cpu/triangles.h"

#include <algorithm>

#include "cpu/copy.h"
#include "cpu/lapack.h"

namespace mlx_cholesky::cpu {

template <typename T>
void Operand<T>::copy_diagonal(const Team& team) const {
  team.for_each_run(values.rows, kTile, [&](int64_t top, int64_t side) {
    assign_part(Team(1), values.block(top, top, side, side), part,
                diagonal.block(top, 0, side, side));
  });
}

// Tiles outside C's part are skipped, and each of the others sums only over the range where neither
// operand is zero. A diagonal tile of an operand is at one end of that range.
template <typename T>
void multiply_triangles(T alpha, const Operand<T>& a, const Operand<T>& b, T beta,
                        const Matrix<T>& c, Part c_part) {
  const bool is_full = c_part == Part::kFull;
  const int64_t depth = a.values.columns;
  const int64_t height = is_full && a.part == Part::kFull ? c.rows : kTile;
  const int64_t width = is_full && b.part == Part::kFull ? c.columns : kTile;
  const int64_t across = ceil_div(c.columns, width);
  for (int64_t piece = 0; piece < ceil_div(c.rows, height) * across; ++piece) {
    const int64_t top = piece / across * height, bottom = std::min(top + height, c.rows);
    const int64_t left = piece % across * width, right = std::min(left + width, c.columns);
    if (!is_full && left >= bottom) continue;
    const int64_t first =
        std::max(a.part == Part::kUpper ? top : 0, b.part == Part::kLower ? left : 0);
    const int64_t last =
        std::min(a.part == Part::kLower ? bottom : depth, b.part == Part::kUpper ? right : depth);
    const Matrix<T> tile = c.block(top, left, bottom - top, right - left);
    if (first >= last && beta == 0) fill(tile, T{0});
    for (int64_t k = first, end; k < last; k = end) {
      end = last;
      if (a.part != Part::kFull && k <= top) end = std::min(end, k < top ? top : bottom);
      if (b.part != Part::kFull && k <= left) end = std::min(end, k < left ? left : right);
      gemm(alpha, a.block(top, k, tile.rows, end - k), b.block(k, left, end - k, tile.columns),
           k == first ? beta : T{1}, tile);
    }
  }
}

template struct Operand<float>;
template struct Operand<double>;
template void multiply_triangles(float, const Operand<float>&, const Operand<float>&, float,
                                 const Matrix<float>&, Part);
template void multiply_triangles(double, const Operand<double>&, const Operand<double>&, double,
                                 const Matrix<double>&, Part);

}  // namespace mlx_cholesky::cpu
