#include "cpu/tiled.h"

#include <algorithm>

#include "cpu/blas_threads.h"
#include "cpu/copy.h"
#include "cpu/lapack.h"

namespace mlx_cholesky::cpu::tiled {
namespace {

// The width of a step of substitution. trsm is slower than gemm, and does less at a narrow step.
constexpr int64_t kPanel = 128;

// Larger tiles repack their operands less often, where there are enough of them to share.
int64_t tile_for(int64_t rows, int64_t columns) {
  return rows * columns >= 64 * kTile * kTile ? 2 * kTile : kTile;
}

}  // namespace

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
void multiply(const Team& team, T alpha, const Operand<T>& a, const Operand<T>& b, T beta,
              const Matrix<T>& c, Part c_part) {
  const bool is_full = c_part == Part::kFull;
  const int64_t depth = a.values.columns;
  // A thin product has long tiles, so that each is worth a thread.
  const auto side = [&](Part operand, int64_t along, int64_t across) {
    if (!is_full || operand != Part::kFull) return kTile;
    if (!cuts_matrices()) return along;
    const int64_t tile = tile_for(c.rows, c.columns);
    return std::max(tile, items_per_piece(1.0 * std::min(across, tile) * depth));
  };
  const int64_t height = side(a.part, c.rows, c.columns), width = side(b.part, c.columns, c.rows);
  const int64_t across = ceil_div(c.columns, width);
  team.for_each(ceil_div(c.rows, height) * across, [&](int64_t piece, int) {
    const int64_t top = piece / across * height, bottom = std::min(top + height, c.rows);
    const int64_t left = piece % across * width, right = std::min(left + width, c.columns);
    if (!is_full && left >= bottom) return;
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
  });
}

template <typename T>
void subtract_square(const Team& team, const Matrix<T>& a, const Matrix<T>& c) {
  const int64_t n = c.rows, tile = cuts_matrices() ? tile_for(n, n) : n, across = ceil_div(n, tile);
  team.for_each(across * across, [&](int64_t piece, int) {
    const int64_t top = piece % across * tile, left = piece / across * tile;
    if (left > top) return;
    const Matrix<T> rows = a.block(top, 0, std::min(tile, n - top), a.columns);
    if (left == top) return syrk(rows, c.block(top, top, rows.rows, rows.rows));
    gemm(T{-1}, rows, a.block(left, 0, tile, a.columns).transposed(), T{1},
         c.block(top, left, rows.rows, tile));
  });
}

// L00 L00^T = A00, then L10 = A10 L00^-T, and on with A11 - L10 L10^T.
template <typename T>
int64_t factor(const Team& team, const Matrix<T>& a) {
  if (!cuts_matrices()) return potrf(a);
  const int64_t n = a.rows;
  for (int64_t j = 0, width; j < n; j += width) {
    width = std::min(tile_for(n - j, n - j) / 2, n - j);
    const int64_t next = j + width, rest = n - next;
    const Matrix<T> a00 = a.block(j, j, width, width);
    if (const int64_t info = potrf(a00)) return j + info;
    if (rest == 0) break;
    const Matrix<T> a10 = a.block(next, j, rest, width);
    team.for_each_run(rest, kTile, [&](int64_t top, int64_t height) {
      solve(Team(1), a00, Part::kLower, /*unit_diagonal=*/false,
            a10.block(top, 0, height, width).transposed());
    });
    subtract_square(team, a10, a.block(next, next, rest, rest));
  }
  return 0;
}

// X0 = A00^-1 X0, then X1 = A11^-1 (X1 - A10 X0), by halves, so that the products are deep. An
// upper triangle starts from its last rows.
template <typename T>
void solve(const Team& team, const Matrix<T>& a, Part triangle, bool unit_diagonal,
           const Matrix<T>& x) {
  if (!cuts_matrices() || (x.columns == 1 && x.row_stride == 1))
    return trsm(a, triangle, unit_diagonal, x);
  const int64_t n = a.rows;
  if (n <= kPanel) {
    const int64_t step = items_per_piece((n / 2.0 + kCostOfEntry) * n);
    return team.for_each_run(x.columns, step, [&](int64_t left, int64_t width) {
      trsm(a, triangle, unit_diagonal, x.block(0, left, n, width));
    });
  }
  const int64_t half = ceil_div(n / 2, kPanel) * kPanel, rest = n - half;
  const int64_t top = triangle == Part::kLower ? 0 : rest,
                next = triangle == Part::kLower ? half : 0;
  const Matrix<T> x0 = x.block(top, 0, half, x.columns), x1 = x.block(next, 0, rest, x.columns);
  solve(team, a.block(top, top, half, half), triangle, unit_diagonal, x0);
  multiply(team, T{-1}, {a.block(next, top, rest, half)}, {x0}, T{1}, x1);
  solve(team, a.block(next, next, rest, rest), triangle, unit_diagonal, x1);
}

// Each panel of columns solves for its part of the identity, from the diagonal down.
template <typename T>
void invert(const Team& team, const Matrix<T>& l, const Matrix<T>& w) {
  const int64_t n = l.rows;
  if (!cuts_matrices() || n <= kPanel) {
    assign_part(team, l, Part::kLower, w);
    return trtri(w);
  }
  team.for_each_run(n, kPanel, [&](int64_t left, int64_t width) {
    fill(w.block(0, left, n, width), T{0});
    const Matrix<T> w00 = w.block(left, left, width, width);
    copy_rows(l.block(left, left, width, width), Part::kLower, w00, 0, width);
    trtri(w00);
    const int64_t next = left + width, rest = n - next;
    if (rest == 0) return;
    const Matrix<T> w10 = w.block(next, left, rest, width);
    multiply(Team(1), T{-1}, {l.block(next, left, rest, width)}, {w00}, T{0}, w10);
    solve(Team(1), l.block(next, next, rest, rest), Part::kLower, /*unit_diagonal=*/false, w10);
  });
}

#define INSTANTIATE(T)                                                              \
  template struct Operand<T>;                                                       \
  template void multiply(const Team&, T, const Operand<T>&, const Operand<T>&, T,   \
                         const Matrix<T>&, Part);                                   \
  template void subtract_square(const Team&, const Matrix<T>&, const Matrix<T>&);   \
  template int64_t factor(const Team&, const Matrix<T>&);                           \
  template void solve(const Team&, const Matrix<T>&, Part, bool, const Matrix<T>&); \
  template void invert(const Team&, const Matrix<T>&, const Matrix<T>&);
INSTANTIATE(float)
INSTANTIATE(double)

}  // namespace mlx_cholesky::cpu::tiled
