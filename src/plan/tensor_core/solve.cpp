// Forward substitution. A few columns take one pass over L. Many take, for each strip,
//   X0 = L00^-1 B0   by a panel,   B1 -= L10 X0   from the split tiles that it leaves.

#include "plan/routes.h"
#include "plan/tensor_core/scratch.h"
#include "plan/tensor_core/solve_records.h"

namespace mlx_cholesky::plan::tensor_core {

namespace {

bool has_few_columns(const Tuning& tuning, const Substitution& p) {
  if (!p.x.above) return false;
  // The solve for few columns passes over L once for every eight. The solve by strips takes about
  // as long as three passes, plus a serial chain that lasts as long as reading this many rows.
  constexpr int64_t kPassesOfStrips = 3, kRowsOfChain = 90'000;
  const int64_t passes = ceil_div(p.x.cols, kVectorColumns);
  return passes <= (p.x.rows > 2 * kVectorRows ? 2 : 1) ||
         (p.batch.count * p.x.cols <= tuning.most_vectors &&
          p.batch.count * (passes - kPassesOfStrips) * p.x.rows <= kRowsOfChain);
}

void solve_vectors(Plan& plan, const Substitution& p) {
  const int groups = static_cast<int>(ceil_div(p.x.rows, kVectorRows));
  const int passes = static_cast<int>(ceil_div(p.x.cols, kVectorColumns));
  // The scratch holds the ticket counter, on a cache line of its own, and then a mailbox for the
  // solution of every group but the last, which none waits for.
  const long flags = chol::kLanes + p.batch.count * p.x.cols * (groups - 1) * kVectorRows;
  const BufferNumber scratch = Layout(flags).request(plan);
  plan.add(SplitArguments{.batch = p.batch, .scratch = scratch, .flags = flags});
  plan.add(VectorsArguments{p.batch, p.l, p.b, p.x, scratch, groups, passes, p.unit_diagonal});
}

void solve_strips(Plan& plan, const Substitution& p) {
  const int n = p.x.rows;
  const int64_t matrices = distinct_matrices(p.batch, p.l);
  const int width = strip_for(plan.tuning(), n);
  for (int top = 0, bottom = 0; top < n; top = bottom) {
    bottom = n - top <= width + width / 4 ? n : top + width;
    // A triangular X has only zeros to the right of `cols`.
    const int cols = p.x.above ? p.x.cols : bottom, tiles = tiles_in(bottom - top);
    const auto rows = [&](const View& view, int first, int last) {
      return submatrix(view, first, 0, last - first, cols);
    };
    const View& b = top == 0 ? p.b : p.x;
    const View x0 = transposed(rows(p.x, top, bottom));

    // Neither L's first row of tiles nor the matrix's last column of tiles is in any product.
    const int depth = bottom < n ? tiles : tiles - 1;
    const View beneath = submatrix(p.l, top + kTile, top, n - top - kTile, depth * kTile);
    const long flags = 1 + p.batch.count * tiles_in(cols) * (1 + tiles);
    Layout layout(flags);
    const SplitTiles l_splits = layout.add_splits(matrices, tiles_in(beneath.rows), depth);
    const SplitTiles x_splits = layout.add_splits(p.batch.count, tiles_in(cols), depth);
    const BufferNumber scratch = layout.request(plan);
    plan.add(SplitArguments{.batch = p.batch,
                            .a = beneath,
                            .scratch = scratch,
                            .a_splits = l_splits,
                            .a_count = matrices * l_splits.rows * depth,
                            .flags = flags});
    plan.add(SolvePanelArguments{p.batch, submatrix(p.l, top, top, bottom - top, bottom - top),
                                 transposed(rows(b, top, bottom)), x0, scratch, l_splits, x_splits,
                                 tiles, p.unit_diagonal, plan.tuning().target});
    if (bottom == n) break;
    add_product(plan, {.batch = p.batch,
                       .a = submatrix(p.l, bottom, top, n - bottom, width),
                       .b = x0,
                       .s = rows(b, bottom, n),
                       .c = rows(p.x, bottom, n),
                       .scratch = scratch,
                       .a_splits = without_top_rows(l_splits, tiles - 1),
                       .b_splits = x_splits,
                       .last = tiles,
                       .sign = -1});
  }
}

}  // namespace

bool solve(Plan& plan, const Substitution& p) {
  const Tuning& tuning = plan.tuning();
  if (p.x.rows < tuning.least_solve) return false;
  // A large batch of single vectors fills the card without any overlap inside one system, and the
  // portable kernel is then the faster.
  if (p.x.cols == 1 && p.batch.count >= 2 * tuning.multiprocessors) return false;
  if (has_few_columns(tuning, p)) {
    solve_vectors(plan, p);
  } else if (distinct_matrices(p.batch, p.l) > 0) {
    solve_strips(plan, p);
  } else {
    return false;
  }
  return true;
}

}  // namespace mlx_cholesky::plan::tensor_core
