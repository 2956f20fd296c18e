// Forward substitution. A few columns take one pass over L. Many take, for each strip,
//   X0 = L00^-1 B0   by a panel,   B1 -= L10 X0   from the slabs that it leaves.

#include "plan/tuned/scratch.h"
#include "plan/tuned/tuned.h"

namespace mlx_cholesky::plan::tuned {

namespace {

bool has_few_columns(const Tuning& tuning, const Solve& p) {
  if (!p.x.above) return false;
  // Strips cost as much as three passes, and their longer chain as much as reading so many rows.
  constexpr int64_t kPassesOfStrips = 3, kRowsOfChain = 90'000;
  const int64_t passes = pieces(p.x.cols, kVectorColumns);
  return passes <= (p.x.rows > 2 * kVectorRows ? 2 : 1) ||
         (p.batch.count * p.x.cols <= tuning.most_vectors &&
          p.batch.count * (passes - kPassesOfStrips) * p.x.rows <= kRowsOfChain);
}

void solve_vectors(Plan& plan, const Solve& p) {
  const int groups = static_cast<int>(pieces(p.x.rows, kVectorRows));
  const int passes = static_cast<int>(pieces(p.x.cols, kVectorColumns));
  // The count of tickets has a cache line to itself. No group waits for the last.
  const long flags = chol::kLanes + p.batch.count * p.x.cols * (groups - 1) * kVectorRows;
  const BufferNumber scratch = Layout(flags).request(plan);
  plan.add(SplitArguments{.batch = p.batch, .scratch = scratch, .flags = flags});
  plan.add(VectorsArguments{p.batch, p.a, p.b, p.x, scratch, groups, passes, p.unit_diagonal});
}

void solve_strips(Plan& plan, const Solve& p) {
  const int n = p.x.rows;
  const int64_t matrices = distinct_matrices(p.batch, p.a);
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
    const View beneath = submatrix(p.a, top + kTile, top, n - top - kTile, depth * kTile);
    const long flags = 1 + p.batch.count * tiles_in(cols) * (1 + tiles);
    Layout layout(flags);
    const Slabs l_slabs = layout.add_slabs(matrices, tiles_in(beneath.rows), depth);
    const Slabs x_slabs = layout.add_slabs(p.batch.count, tiles_in(cols), depth);
    const BufferNumber scratch = layout.request(plan);
    plan.add(SplitArguments{.batch = p.batch,
                            .a = beneath,
                            .scratch = scratch,
                            .a_slabs = l_slabs,
                            .a_count = matrices * l_slabs.rows * depth,
                            .flags = flags});
    add_for_target<SolvePanel>(
        plan, SolvePanelArguments{p.batch, submatrix(p.a, top, top, bottom - top, bottom - top),
                                  transposed(rows(b, top, bottom)), x0, scratch, l_slabs, x_slabs,
                                  tiles, p.unit_diagonal});
    if (bottom == n) break;
    add_product(plan, {.batch = p.batch,
                       .a = submatrix(p.a, bottom, top, n - bottom, width),
                       .b = x0,
                       .s = rows(b, bottom, n),
                       .c = rows(p.x, bottom, n),
                       .scratch = scratch,
                       .a_slabs = without_top_rows(l_slabs, tiles - 1),
                       .b_slabs = x_slabs,
                       .last = tiles,
                       .sign = -1});
  }
}

}  // namespace

bool solve(Plan& plan, const Solve& p) {
  const Tuning& tuning = plan.tuning();
  if (tuning.target == Target::kMetal || p.x.rows < tuning.least_solve) return false;
  // A large batch of vectors needs no flags to fill the card, and the portable kernel is leaner.
  if (p.x.cols == 1 && p.batch.count >= 2 * tuning.multiprocessors) return false;
  if (has_few_columns(tuning, p)) {
    solve_vectors(plan, p);
  } else if (distinct_matrices(p.batch, p.a) > 0) {
    solve_strips(plan, p);
  } else {
    return false;
  }
  return true;
}

}  // namespace mlx_cholesky::plan::tuned
