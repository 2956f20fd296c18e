// Triangular solves and inverses. Every solve is a forward substitution: an upper
// triangle, read from its last entry backwards, is a lower one.

#include <bit>
#include <limits>

#include "plan/records/solve_medium.h"
#include "plan/records/solve_small.h"
#include "plan/records/trsm.h"
#include "plan/records/trsm_narrow.h"
#include "plan/records/trsm_small.h"
#include "plan/records/trsv.h"
#include "plan/tuned/tuned.h"

namespace mlx_cholesky::plan {

namespace {

using chol::kBlock;
using chol::kTile;

// With no more columns than this in the whole batch, tiles of them could not fill a GPU.
constexpr int kFewColumns = 128;

// L X = B. Rows of B are read where they are first touched, and live in X from then on.
struct System {
  Batch batch;
  View l, b, x;
  bool unit_diagonal;

  // Rows [top, bottom) of X or B, without the columns that a triangular X has as zeros by `reach`.
  View rows(const View& view, int top, int bottom, int reach) const {
    return submatrix(view, top, 0, bottom - top, x.above ? x.cols : reach);
  }
};

// Each dispatch takes the rows that the last one solved off all the others, and solves some more.
template <typename Arguments>
void substitute_rows(Plan& plan, const System& s, Arguments arguments) {
  const int n = s.l.rows, step = Record<Arguments>::kThreads;
  arguments.batch = s.batch;
  arguments.unit_diagonal = s.unit_diagonal;
  for (int known = 0, top = 0; top < n; known = top, top += step) {
    arguments.l = submatrix(s.l, top, known, n - top, std::min(top + step, n) - known);
    arguments.x0 = s.rows(s.x, known, top, n);
    arguments.b1 = s.rows(known == 0 ? s.b : s.x, top, n, n);
    arguments.x1 = s.rows(s.x, top, n, n);
    plan.add(arguments);
  }
}

// X0 = L00^-1 B0,  B1 -= L10 X0,  X1 = L11^-1 B1: a strip at a time, and by halves inside a strip.
void substitute_tiles(Plan& plan, const System& s, int top, int bottom) {
  while (bottom - top > kTile) {
    const int half = static_cast<int>(std::bit_floor<unsigned>(bottom - top - 1));
    const int middle = top + std::min(half, plan.tuning().strip);
    substitute_tiles(plan, s, top, middle);
    schedule(plan, Product{.batch = s.batch,
                           .a = submatrix(s.l, middle, top, bottom - middle, middle - top),
                           .b = transposed(s.rows(s.x, top, middle, middle)),
                           .s = s.rows(top == 0 ? s.b : s.x, middle, bottom, middle),
                           .c = s.rows(s.x, middle, bottom, middle),
                           .sign = -1});
    top = middle;
  }
  const View l = submatrix(s.l, top, top, bottom - top, bottom - top);
  const View b = s.rows(top == 0 ? s.b : s.x, top, bottom, bottom),
             x = s.rows(s.x, top, bottom, bottom);
  if (l.rows <= kBlock)
    return plan.add(chol::TrsmSmallArguments{s.batch, l, b, x, s.unit_diagonal});
  plan.add(chol::TrsmArguments{.batch = s.batch,
                               .l = l,
                               .b = transposed(b),
                               .x = transposed(x),
                               .unit_diagonal = s.unit_diagonal});
}

void substitute(Plan& plan, const System& s) {
  if (tuned::solve(plan, {s.batch, s.l, s.b, s.x, /*upper=*/false, s.unit_diagonal})) return;
  const int n = s.x.rows, columns = s.x.cols;
  const bool is_narrow = columns <= kBlock || s.batch.count * columns <= kFewColumns;
  if (n <= kBlock && columns <= kBlock) {
    plan.add(chol::SolveSmallArguments{s.batch, s.l, s.b, s.x, lanes_for(n), s.unit_diagonal});
  } else if (n <= kTile && columns <= chol::kMediumColumns) {
    plan.add(chol::SolveMediumArguments{s.batch, s.l, s.b, s.x, s.unit_diagonal});
  } else if (columns == 1) {
    substitute_rows(plan, s, chol::TrsvArguments{});
  } else if (n > kTile && is_narrow && s.x.above) {
    const int width = lanes_for(std::clamp<int>(columns, 8, kBlock));
    substitute_rows(plan, s, chol::TrsmNarrowArguments{.width = width});
  } else {
    substitute_tiles(plan, s, 0, s.x.rows);
  }
}

// A batch of vectors against one matrix is one system with many columns, which reads L far less.
void gather_vectors(System& s) {
  const int axis = s.batch.axes - 1;
  const long count = s.batch.shape[axis];
  if (s.x.cols != 1 || s.l.batch_strides[axis] != 0 || count > std::numeric_limits<int>::max()) {
    return;
  }
  for (View* view : {&s.b, &s.x}) {
    view->cols = static_cast<int>(count);
    view->col_stride = view->batch_strides[axis];
  }
  s.batch.count /= count;
  s.batch.axes = std::max(axis, 1);
}

}  // namespace

void schedule(Plan& plan, const Solve& p) {
  System system{p.batch, lower(p.a), p.b, p.x, p.unit_diagonal};
  if (p.upper) {
    system.l = lower(transposed(upside_down(transposed(upside_down(p.a)))));
    system.b = upside_down(p.b);
    system.x = upside_down(p.x);
  }
  gather_vectors(system);
  substitute(plan, system);
}

void schedule(Plan& plan, const Invert& p) {
  System system{p.batch, lower(p.l), identity(p.one, p.l.rows), lower(p.w),
                /*unit_diagonal=*/false};
  if (p.l.rows > kTile) {
    // The solve skips W's zeros, so it starts from an identity in W: a product of no columns.
    const View none = submatrix(p.l, 0, 0, p.l.rows, 0);
    schedule(plan, Product{p.batch, none, none, system.b, system.x});
    system.b = system.x;
  }
  substitute(plan, system);
}

}  // namespace mlx_cholesky::plan
