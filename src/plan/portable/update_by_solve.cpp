#include "plan/portable/product_records.h"
#include "plan/portable/update.h"
#include "plan/portable/update_records.h"

namespace mlx_cholesky::plan {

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
  const auto rows = [](const View& view, int top, int bottom) {
    return submatrix(view, top, 0, bottom - top, view.cols);
  };
  // The part of strip j in L or in M, from this row down.
  const auto strip = [&](const View& view, int j, int top) {
    return submatrix(lower(view), top, j * width, n - top, std::min(width, n - j * width));
  };

  const View p = stack("solved", count, width, k);
  std::vector<View> w{u.v};
  for (int j = 0, top = 0; j < count; ++j, top += width) {
    const int size = std::min(width, n - top), below = n - top - size;
    schedule(plan, Solve{u.batch, submatrix(u.l, top, top, size, size), rows(w[j], 0, size),
                         rows(p, top, top + size)});
    if (below == 0) break;
    w.push_back(plan.add_scratch("left of V after strip " + std::to_string(j), u.batch, below, k));
    schedule(plan, Product{u.batch, strip(u.l, j, top + size), transposed(rows(p, top, top + size)),
                           rows(w[j], size, size + below), w[j + 1], -1});
  }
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
  plan.add(DifferenceArguments{strips, lower(each(d, width)), one, {}, each(e, width)});

  for (int j = 0, top = 0; j < count; ++j, top += width) {
    const View l = strip(u.l, j, top);
    View change = lower(submatrix(e, top, 0, l.cols, l.cols));
    change.diagonal = 0;
    schedule(plan, Product{u.batch, l, transposed(change), l, strip(u.m, j, top)});
    if (j + 1 == count) break;
    const View below = strip(u.m, j, top + width);
    schedule(plan, Product{u.batch, w[j + 1], rows(p, top, top + width), below, below, u.sign});
  }
  return submatrix(r, r.rows - 1, k - 1, 1, 1);
}

}  // namespace mlx_cholesky::plan
