// Triangular solves and inverses. Every solve is a forward substitution: an upper
// triangle, read from its last entry backwards, is a lower one.

#include <bit>
#include <limits>

#include "plan/portable/product_records.h"
#include "plan/portable/solve_records.h"
#include "plan/routes.h"

namespace mlx_cholesky::plan {

namespace {

// Rows [top, bottom) of X or B, without the columns that a triangular X has as zeros by `reach`.
// Rows of B are read where they are first touched, and live in X from then on.
View rows(const Substitution& s, const View& view, int top, int bottom, int reach) {
  return submatrix(view, top, 0, bottom - top, s.x.above ? s.x.cols : reach);
}

// Each dispatch takes the rows that the last one solved off all the others, and solves some more.
template <typename Arguments>
void substitute_rows(Plan& plan, const Substitution& s, Arguments arguments) {
  const int n = s.l.rows, step = kSweepRows;
  arguments.batch = s.batch;
  arguments.unit_diagonal = s.unit_diagonal;
  for (int known = 0, top = 0; top < n; known = top, top += step) {
    arguments.l = submatrix(s.l, top, known, n - top, std::min(top + step, n) - known);
    arguments.x0 = rows(s, s.x, known, top, n);
    arguments.b1 = rows(s, known == 0 ? s.b : s.x, top, n, n);
    arguments.x1 = rows(s, s.x, top, n, n);
    plan.add(arguments);
  }
}

// X0 = L00^-1 B0,  B1 -= L10 X0,  X1 = L11^-1 B1: a strip at a time, and by halves inside a strip.
// The halving ends at a tile or, while the columns leave the GPU room, at one step of a sweep.
void substitute_tiles(Plan& plan, const Substitution& s, int top, int bottom) {
  const bool has_room = s.batch.count * s.x.cols <= 4 * plan.tuning().sweep_columns;
  while (bottom - top > (has_room ? int{kSweepRows} : int{kTile})) {
    const int half = static_cast<int>(std::bit_floor<unsigned>(bottom - top - 1));
    const int middle = top + std::min(half, plan.tuning().strip);
    substitute_tiles(plan, s, top, middle);
    schedule(plan, Product{.batch = s.batch,
                           .a = submatrix(s.l, middle, top, bottom - middle, middle - top),
                           .b = transposed(rows(s, s.x, top, middle, middle)),
                           .s = rows(s, top == 0 ? s.b : s.x, middle, bottom, middle),
                           .c = rows(s, s.x, middle, bottom, middle),
                           .sign = -1});
    top = middle;
  }
  const View l = submatrix(s.l, top, top, bottom - top, bottom - top);
  const View b = rows(s, top == 0 ? s.b : s.x, top, bottom, bottom),
             x = rows(s, s.x, top, bottom, bottom);
  if (l.rows <= kTile) return plan.add(TrsmWideArguments{s.batch, l, b, x, s.unit_diagonal});
  plan.add(TrsmNarrowArguments{s.batch, l, submatrix(x, 0, 0, 0, x.cols), b, x, s.unit_diagonal});
}

// The longest batch axis along which all systems have the same L, or -1.
int shared_axis(const Substitution& s) {
  int best = -1;
  for (int axis = 0; axis < s.batch.axes; ++axis) {
    const long count = s.batch.shape[axis];
    const bool fits = count > 1 && count * s.x.cols <= std::numeric_limits<int>::max();
    if (fits && s.l.batch_strides[axis] == 0 && (best < 0 || count > s.batch.shape[best]))
      best = axis;
  }
  return best;
}

// The same systems without that axis, which B's and X's columns run on along, with these strides.
Substitution folded(Substitution s, int axis, long b_stride, long x_stride) {
  const long count = s.batch.shape[axis];
  s.batch.count /= count;
  s.batch.shape[axis] = 1;
  s.b.cols = s.x.cols = static_cast<int>(count * s.x.cols);
  s.b.col_stride = b_stride;
  s.x.col_stride = x_stride;
  if (s.batch.axes == 1) return s;
  const auto erase = [&](long* values) {
    std::copy(values + axis + 1, values + s.batch.axes, values + axis);
  };
  for (long* values : {s.batch.shape, s.l.batch_strides, s.b.batch_strides, s.x.batch_strides}) {
    erase(values);
  }
  --s.batch.axes;
  return s;
}

// Narrow systems with one L are one system with many columns, which reads L far less. Vectors are
// that already. Matrices are laid side by side first, which pays once L is over a tile.
void solve_together(Plan& plan, const Substitution& s) {
  const int axis = shared_axis(s), k = s.x.cols;
  if (axis >= 0 && k == 1) {
    return schedule(plan, folded(s, axis, s.b.batch_strides[axis], s.x.batch_strides[axis]));
  }
  if (axis < 0 || k >= kTile || s.l.rows <= kTile) return schedule(plan, s);

  Batch others = s.batch;
  const long count = std::exchange(others.shape[axis], 1);
  others.count /= count;
  View each = columns(
      plan.add_scratch("side by side", others, s.l.rows, static_cast<int>(count * k)), 0, k);
  each.batch_strides[axis] = k;
  plan.add(DifferenceArguments{.batch = s.batch, .a = s.b, .c = each});
  schedule(plan, folded({s.batch, s.l, each, each, s.unit_diagonal}, axis, 1, 1));
  plan.add(DifferenceArguments{.batch = s.batch, .a = each, .c = s.x});
}

}  // namespace

void portable::solve(Plan& plan, const Substitution& s) {
  const int n = s.x.rows, columns = s.x.cols;
  const bool is_narrow =
      columns <= kBlock || s.batch.count * columns <= plan.tuning().sweep_columns;
  if (n <= 8 && columns < kTileThreads && s.batch.count * columns <= kMostFlatThreads) {
    plan.add(SolveTinyArguments{s.batch, s.l, s.b, s.x, s.unit_diagonal});
  } else if (n <= kBlock && columns <= kBlock) {
    plan.add(SolveSmallArguments{s.batch, s.l, s.b, s.x, s.unit_diagonal});
  } else if (n <= kTile && columns <= kMediumColumns) {
    plan.add(SolveMediumArguments{s.batch, s.l, s.b, s.x, s.unit_diagonal});
  } else if (n > kTile && columns <= kNarrowColumns / 2) {
    // So few columns would leave half of trsm_narrow's products empty, or more.
    substitute_rows(plan, s, TrsvArguments{});
  } else if (n > kTile && is_narrow) {
    substitute_rows(plan, s, TrsmNarrowArguments{});
  } else {
    substitute_tiles(plan, s, 0, s.x.rows);
  }
}

void schedule(Plan& plan, const Solve& p) {
  Substitution system{p.batch, lower(p.a), p.b, p.x, p.unit_diagonal};
  if (p.upper) {
    system.l = lower(transposed(upside_down(transposed(upside_down(p.a)))));
    system.b = upside_down(p.b);
    system.x = upside_down(p.x);
  }
  solve_together(plan, system);
}

void schedule(Plan& plan, const Invert& p) {
  Substitution system{p.batch, lower(p.l), identity(p.one, p.l.rows), lower(p.w),
                      /*unit_diagonal=*/false};
  if (p.l.rows > kTile) {
    // The solve skips W's zeros, so it starts from an identity in W: a product of no columns.
    const View none = submatrix(p.l, 0, 0, p.l.rows, 0);
    schedule(plan, Product{p.batch, none, none, system.b, system.x});
    system.b = system.x;
  }
  schedule(plan, system);
}

}  // namespace mlx_cholesky::plan
