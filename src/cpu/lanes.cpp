// One step serves the factor, the solve and the inverse: forward substitution along a row,
//
//     x[j] = (x[j] - x[:j] . L[j, :j]) / L[j, j],
//
// where x is a later row of L, a right-hand side or a column of the identity. It divides, since a
// reciprocal loses digits at the ends of the range.
#include "cpu/lanes.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace mlx_cholesky::cpu::lanes {
namespace {

// The sums that a step keeps in registers: with their operands, they fit the 16 of x86-64.
constexpr int kRows = 4, kColumns = 2;

// Zero where `x` is not positive.
template <typename T>
Vector<T> root(Vector<T> x) {
  for (int lane = 0; lane < kLanes<T>; ++lane) x[lane] = x[lane] > 0 ? std::sqrt(x[lane]) : 0;
  return x;
}

// A lower triangle, packed by rows.
template <typename T>
class PackedTriangle {
 public:
  PackedTriangle(const Group<T>& from, bool unit_diagonal) {
    for (int i = 0; i < from.rows; ++i) {
      Vector<T>* to = row(i);
      for (int j = 0; j < i; ++j) to[j] = from.load(i, j);
      to[i] = unit_diagonal ? Vector<T>{} + 1 : from.load(i, i);
    }
  }

  Vector<T>* row(int i) { return entries_ + i * (i + 1) / 2; }

 private:
  Vector<T> entries_[kMaxRows * (kMaxRows + 1) / 2];
};

// Finds entries j to j + C of the R rows `x`, which are zero before `first`.
template <int R, int C, typename T>
[[gnu::always_inline]] inline void substitute(Vector<T>* const* x, PackedTriangle<T>& l, int first,
                                              int j) {
  Vector<T> sums[R][C] = {};
  for (int k = first; k < j; ++k) {
    for (int c = 0; c < C; ++c) {
      for (int r = 0; r < R; ++r) sums[r][c] += x[r][k] * l.row(j + c)[k];
    }
  }
  for (int c = 0; c < C; ++c) {
    const Vector<T>* row = l.row(j + c);
    for (int r = 0; r < R; ++r) {
      for (int k = 0; k < c; ++k) sums[r][c] += x[r][j + k] * row[j + k];
      x[r][j + c] = (x[r][j + c] - sums[r][c]) / row[j + c];
    }
  }
}

template <int R, int C, typename T>
void substitute_rows(PackedTriangle<T>& l, int i, int j) {
  Vector<T>* rows[R];
  for (int r = 0; r < R; ++r) rows[r] = l.row(i + r);
  substitute<R, C>(rows, l, 0, j);
}

template <typename T>
void take_root(PackedTriangle<T>& l, int j) {
  Vector<T>* row = l.row(j);
  Vector<T> sum{};
  for (int k = 0; k < j; ++k) sum += row[k] * row[k];

  row[j] = root<T>(row[j] - sum);
}

// Solves for R columns from `left`, whose right-hand side b(i, column) is zero above row `first`.
template <int R, typename T, typename B>
void solve_columns(PackedTriangle<T>& l, const B& b, const Group<T> x, int left, int first) {
  const int n = static_cast<int>(x.rows);
  Vector<T> storage[R][kMaxRows];
  Vector<T>* columns[R];
  for (int r = 0; r < R; ++r) columns[r] = storage[r];
  for (int i = first; i < n; ++i) {
    for (int r = 0; r < R; ++r) storage[r][i] = b(i, left + r);
  }
  int j = first;
  for (; j + kColumns <= n; j += kColumns) substitute<R, kColumns>(columns, l, first, j);
  for (; j < n; ++j) substitute<R, 1>(columns, l, first, j);
  for (int i = first; i < n; ++i) {
    for (int r = 0; r < R; ++r) x.store(i, left + r, storage[r][i]);
  }
}

template <typename T, typename B>
void solve_all(PackedTriangle<T>& l, const B& b, const Group<T>& x, bool b_is_lower) {
  int left = 0;
  for (; left + kRows <= x.columns; left += kRows)
    solve_columns<kRows>(l, b, x, left, b_is_lower ? left : 0);
  for (; left < x.columns; ++left) solve_columns<1>(l, b, x, left, b_is_lower ? left : 0);
}

template <typename T>
void zero(const Group<T>& g) {
  for (T* matrix : g.data) std::fill_n(matrix, g.rows * g.columns, T{0});
}

template <typename T>
void load_triangle(const Group<T> from, Triangle triangle, Vector<T> (*to)[kMaxProductSide]) {
  for (int i = 0; i < from.rows; ++i) {
    const auto [first, last] = row_span(triangle, i, from.columns);
    for (int64_t j = first; j < last; ++j) to[i][j] = from.load(i, j);
  }
}

}  // namespace

template <typename T>
void factor(Group<T> a, Group<T> l) {
  static_assert(kColumns == 2);
  const int n = static_cast<int>(a.rows);
  PackedTriangle<T> t(a, /*unit_diagonal=*/false);
  for (int j = 0; j < n; j += kColumns) {
    take_root(t, j);
    if (j + 1 == n) break;
    substitute_rows<1, 1>(t, j + 1, j);
    take_root(t, j + 1);
    int i = j + kColumns;
    for (; i + kRows <= n; i += kRows) substitute_rows<kRows, kColumns>(t, i, j);
    for (; i < n; ++i) substitute_rows<1, kColumns>(t, i, j);
  }
  if (l.row_stride == n) zero(l);  // or the caller writes the zeros
  for (int i = 0; i < n; ++i) {
    for (int j = 0; j <= i; ++j) l.store(i, j, t.row(i)[j]);
  }
}

template <typename T>
void solve(Group<T> a, Triangle triangle, bool unit_diagonal, Group<T> b, Group<T> x) {
  if (triangle == Triangle::kUpper) {  // read backwards, it is a lower one
    a = a.flipped().transposed().flipped().transposed();
    b = b.flipped();
    x = x.flipped();
  }
  PackedTriangle<T> t(a, unit_diagonal);
  solve_all(t, [b](int i, int j) { return b.load(i, j); }, x, /*b_is_lower=*/false);
}

template <typename T>
void invert(Group<T> l, Group<T> w) {
  PackedTriangle<T> t(l, /*unit_diagonal=*/false);
  zero(w);
  solve_all(t, [](int i, int j) { return Vector<T>{} + T(i == j); }, w, /*b_is_lower=*/true);
  // Columns that are solved together overlap the other triangle, and may leave NaN or -0 there.
  for (int i = 0; i < w.rows; ++i) {
    for (int j = i + 1; j < std::min<int64_t>(i + kRows, w.rows); ++j) w.store(i, j, Vector<T>{});
  }
}

template <typename T>
std::array<bool, kLanes<T>> update(const Group<T>* l, Group<T> v, bool downdate, Group<T> out) {
  const int n = static_cast<int>(v.rows), k = static_cast<int>(v.columns);
  const auto entry = [l](int i, int j) { return l == nullptr ? Vector<T>{} : l->load(i, j); };
  Vector<T> w[kMaxUpdateSide][kMaxUpdateSide], y[kMaxUpdateSide];
  for (int i = 0; i < n; ++i) {
    for (int c = 0; c < k; ++c) w[i][c] = v.load(i, c);
  }
  zero(out);
  const Vector<T> one = Vector<T>{} + 1;
  auto is_right = one > 0;
  for (int j = 0; j < n; ++j) {
    const Vector<T> diagonal = entry(j, j), sign = diagonal < 0 ? -one : one, d = sign * diagonal;
    Vector<T> squares{};
    for (int c = 0; c < k; ++c) squares += w[j][c] * w[j][c];
    Vector<T> pivot = d * d + squares;
    is_right &= pivot <= std::numeric_limits<T>::max();
    if (downdate) {
      const Vector<T> norm = root<T>(squares);
      pivot = (d - norm) * (d + norm);
    }
    is_right &= pivot >= kTiny<T>;
    const Vector<T> r = root<T>(pivot), keep = d / r, mix = downdate ? -1 - keep : 1 + keep;
    out.store(j, j, r);
    for (int c = 0; c < k; ++c) y[c] = w[j][c] / (d + r);
    for (int i = j + 1; i < n; ++i) {
      Vector<T> product{};
      for (int c = 0; c < k; ++c) product += w[i][c] * y[c];
      const Vector<T> before = sign * entry(i, j), after = keep * before + mix * product;
      for (int c = 0; c < k; ++c) w[i][c] -= (before + after) * y[c];
      out.store(i, j, after);
    }
  }
  std::array<bool, kLanes<T>> result;
  for (int lane = 0; lane < kLanes<T>; ++lane) result[lane] = is_right[lane] != 0;
  return result;
}

template <typename T>
void multiply(const Group<T>* s, T sign, Group<T> a, Triangle a_triangle, Group<T> b,
              Triangle b_triangle, Group<T> c, Triangle c_triangle) {
  Vector<T> rows[kMaxProductSide][kMaxProductSide], columns[kMaxProductSide][kMaxProductSide];
  const Triangle bt_triangle = transposed_triangle(b_triangle);
  load_triangle(a, a_triangle, rows);
  load_triangle(b.transposed(), bt_triangle, columns);
  for (int i = 0; i < c.rows; ++i) {
    const auto [a_first, a_last] = row_span(a_triangle, i, a.columns);
    const int64_t end = c_triangle == Triangle::kFull ? c.columns : i + 1;
    for (int j = 0; j < end; ++j) {
      const auto [b_first, b_last] = row_span(bt_triangle, j, a.columns);
      Vector<T> sum{};
      for (int64_t k = std::max(a_first, b_first); k < std::min(a_last, b_last); ++k) {
        sum += rows[i][k] * columns[j][k];
      }
      sum = s == nullptr ? sign * sum : s->load(i, j) + sign * sum;
      if (c_triangle != Triangle::kFull)
        c.store(j, i, c_triangle == Triangle::kMirrored ? sum : Vector<T>{});
      c.store(i, j, sum);
    }
  }
}

template void factor(Group<float>, Group<float>);
template void factor(Group<double>, Group<double>);
template void solve(Group<float>, Triangle, bool, Group<float>, Group<float>);
template void solve(Group<double>, Triangle, bool, Group<double>, Group<double>);
template void invert(Group<float>, Group<float>);
template void invert(Group<double>, Group<double>);
template std::array<bool, kLanes<float>> update(const Group<float>*, Group<float>, bool,
                                                Group<float>);
template std::array<bool, kLanes<double>> update(const Group<double>*, Group<double>, bool,
                                                 Group<double>);
template void multiply(const Group<float>*, float, Group<float>, Triangle, Group<float>, Triangle,
                       Group<float>, Triangle);
template void multiply(const Group<double>*, double, Group<double>, Triangle, Group<double>,
                       Triangle, Group<double>, Triangle);

}  // namespace mlx_cholesky::cpu::lanes
