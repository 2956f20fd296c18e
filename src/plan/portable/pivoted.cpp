// The pivoted factor: left-looking, so that a low rank reads only the pivots' columns of A. No row
// is moved. A pivot depends on every row, so a large matrix takes one dispatch for each column.
// They are all dispatched, since the host cannot know the rank.

#include <stdexcept>

#include "plan/portable/pivoted_records.h"
#include "plan/problems.h"
#include "plan/views.h"

namespace mlx_cholesky::plan {

namespace {

// Each new column reads all those before it. Subtracting finished strips of columns from a copy of
// A, as LAPACK's pstrf does, turns most of that reading into products. But each product passes over
// all of A, so this pays only if F has several strips and at least an eighth of A's columns.
int strip_for(const View& f) {
  constexpr int kStrip = 2 * kPivotDepth;
  return f.cols > 3 * kStrip && f.cols >= f.rows / 8 ? kStrip : f.cols;
}

void pivot_by_columns(Plan& plan, const Pivoted& p) {
  const int n = p.f.rows;
  if (n > 1 << 24) throw std::length_error("[mlx_cholesky] The matrix is too large for a GPU.");
  const int blocks = static_cast<int>(ceil_div(n, kBlock));
  const View diagonal = plan.add_scratch("diagonal", p.batch, blocks * kBlock, 2);
  // A dispatch reads one set of candidates and writes the other.
  const View both = plan.add_scratch("candidates", p.batch, 2 * blocks, 4);
  const auto candidates = [&](int column) {
    return submatrix(both, column % 2 * blocks, 0, blocks, 4);
  };

  View a = lower(p.a);
  plan.add(PivotedStartArguments{p.batch, a, p.f, p.pivots.buffer, p.rank.buffer, diagonal,
                                 candidates(0), p.tolerance});
  const int strip = strip_for(p.f);
  for (int column = 0, first = 0; column < p.f.cols; ++column) {
    if (column == first + strip) {
      const View finished = submatrix(p.f, 0, first, n, strip);
      const View rest = lower(plan.add_scratch("remainder", p.batch, n, n));
      schedule(plan, Product{p.batch, finished, finished, a, rest, -1});
      a = rest;
      first = column;
    }
    plan.add(PivotedColumnArguments{p.batch, a, p.f, p.pivots.buffer, p.rank.buffer, diagonal,
                                    candidates(column), candidates(column + 1), p.tolerance, first,
                                    column});
  }
  plan.add(
      PivotedFinishArguments{p.batch, candidates(p.f.cols), p.f, p.pivots.buffer, p.rank.buffer});
}

}  // namespace

void schedule(Plan& plan, const Pivoted& p) {
  if (p.f.rows > kMostPivotedRows) return pivot_by_columns(plan, p);
  plan.add(
      PivotedSmallArguments{p.batch, lower(p.a), p.f, p.pivots.buffer, p.rank.buffer, p.tolerance});
}

}  // namespace mlx_cholesky::plan
