#include "plan/portable/product_records.h"
#include "plan/portable/update.h"
#include "plan/portable/update_records.h"

namespace mlx_cholesky::plan {

namespace {

View rows(const View& view, int top, int bottom) {
  return submatrix(view, top, 0, bottom - top, view.cols);
}

// W(0), from the second strip's rows on. The others lie below it, as update_tiles.metal has them.
struct Remainders {
  View first;
  int overlap;
};

// P = L^-1 V, and the W(j).
Remainders solve_in_strips(Plan& plan, const Update& u, const View& p, int width) {
  const int n = u.m.rows, k = u.v.cols, below = std::max(n - width, 0);
  const int passed = static_cast<int>(ceil_div(below, width));
  // Where one strip's product could not fill the GPU, it is faster to solve in one go, and then to
  // take all the products again, side by side.
  if (2 * ceil_div(n, kTile) * ceil_div(k, kTile) <= plan.tuning().update_groups / u.batch.count) {
    const View w = rows(plan.add_scratch("left of V", u.batch, passed * below, k), 0, below);
    schedule(plan, Solve{u.batch, u.l, u.v, rows(p, 0, n)});
    if (below == 0) return {w, 0};
    schedule(plan, Product{.batch = u.batch,
                           .a = submatrix(lower(u.l), width, 0, below, passed * width),
                           .b = transposed(rows(p, 0, passed * width)),
                           .c = w,
                           .partial_depth = width});
    plan.add(RunningSumsArguments{u.batch, rows(u.v, width, n), w, width});
    return {w, 0};
  }
  const int height = passed * below - passed * (passed - 1) / 2 * width;
  const View w = plan.add_scratch("left of V", u.batch, height, k);
  View rest = u.v;
  for (int top = 0, filled = 0; top < n; top += width, filled += rest.rows) {
    const int size = std::min(width, n - top);
    const View l = submatrix(u.l, top, top, n - top, size), solved = rows(p, top, top + size);
    schedule(plan, Solve{u.batch, rows(l, 0, size), rows(rest, 0, size), solved});
    if (size == l.rows) break;
    const View next = rows(w, filled, filled + l.rows - size);
    schedule(plan, Product{u.batch, rows(l, size, l.rows), transposed(solved),
                           rows(rest, size, rest.rows), next, -1});
    rest = next;
  }
  return {rows(w, 0, below), width};
}

}  // namespace

// One column of V at a time. A failure leaves NaN in M, which fails every later column too.
View update_by_rotations(Plan& plan, const Update& u) {
  const View p = plan.add_scratch("solved", u.batch, u.m.rows, 1);
  const View rotations = plan.add_scratch("rotations", u.batch, u.m.rows, 4);
  for (int col = 0; col < u.v.cols; ++col) {
    const View l = col == 0 ? u.l : u.m, v = columns(u.v, col, 1);
    schedule(plan, Solve{u.batch, l, v, p});
    plan.add(RotationsArguments{u.batch, l, p, rotations, u.sign});
    plan.add(RotateRowsArguments{u.batch, l, u.sign > 0 ? v : View{}, rotations, u.m});
  }
  return submatrix(rotations, 0, 1, 1, 1);
}

// M = L C, where C C^T = I + sign P P^T. With P(j) the rows of P in strip j, and
//   H(j) = I + sign (the sum of P(i)^T P(i) over i < j),
// C's block on the diagonal is the factor D(j) of I + sign P(j) H(j)^-1 P(j)^T, and those under it
// are sign P(i) B(j)^T, where B(j) = D(j)^-1 P(j) H(j)^-1. So strip j of M is
//   L(:, j) D(j) + sign W(j) B(j)^T,
// where W(j) is what is left of V once the solve has passed that strip. The small matrices of all
// the strips are one batch.
View update_by_products(Plan& plan, const Update& u) {
  const int n = u.m.rows, k = u.v.cols;
  const int width = std::max<int>(plan.tuning().update_strip, ceil_div(k, kTile) * kTile);
  const int count = static_cast<int>(ceil_div(n, width));
  const auto stack = [&](const char* name, int matrices, int rows, int cols) {
    return plan.add_scratch(name, u.batch, matrices * rows, cols);
  };
  const View p = stack("solved", count, width, k);
  const Remainders w = solve_in_strips(plan, u, p, width);
  if (n < p.rows) plan.add(DifferenceArguments{.batch = u.batch, .c = rows(p, n, p.rows)});

  const Batch strips = with_axis(u.batch, count);
  const auto each = [&](const View& view, int size) {
    return stepping(rows(view, 0, size), strips, size * view.row_stride);
  };
  const View g = stack("grams", count, k, k), h = stack("running grams", count + 1, k, k);
  const View r = stack("their factors", count + 1, k, k), pt = transposed(each(p, width));
  schedule(plan, Product{.batch = strips, .a = pt, .b = pt, .c = lower(each(g, k))});
  plan.add(RunningGramsArguments{u.batch, u.l, g, h, u.sign});
  schedule(plan, Factor{with_axis(u.batch, count + 1), each(h, k), each(r, k)});

  const View one = identity(submatrix(h, 0, 0, 1, 1), width);
  const View e = stack("complements", count, width, width),
             d = stack("blocks", count, width, width);
  const View z = each(stack("whitened", count, k, width), k);
  schedule(plan, Solve{strips, each(r, k), pt, z});
  schedule(plan, Product{strips, transposed(z), transposed(z), one, lower(each(e, width)), u.sign});
  schedule(plan, Factor{strips, each(e, width), each(d, width)});
  schedule(plan, Solve{strips, transposed(each(r, k)), z, z, /*upper=*/true});
  schedule(plan, Solve{strips, each(d, width), transposed(z), each(p, width)});  // B replaces P
  // L + L (D - I) rounds less than L D does, and nothing where V is zero.
  plan.add(MinusIdentityArguments{strips, lower(each(d, width)), each(e, width)});
  const View verdict = submatrix(r, r.rows - 1, k - 1, 1, 1);
  plan.add(UpdateTilesArguments{u.batch, u.l, verdict, e, w.first, p, u.m, w.overlap, u.sign});
  return verdict;
}

}  // namespace mlx_cholesky::plan
