// Triangular solves and inverses. Every solve is a forward substitution: an upper
// triangle, read from its last entry backwards, is a lower one.

#include <bit>
#include <limits>

#include "plan/records/solve_small.h"
#include "plan/records/trsm.h"
#include "plan/records/trsv.h"

namespace mlx_cholesky::plan {

namespace {

using chol::kBlock;
using chol::kTile;

// Up to here, reading L once for each column beats padding the columns to a tile.
constexpr int kMaxVectors = 4;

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

void substitute_vectors(Plan& plan, const System& s) {
  const int n = s.l.rows;
  for (int known = 0, top = 0; top < n; known = top, top += chol::kVectorThreads) {
    const int right = std::min(top + chol::kVectorThreads, n);
    plan.add(chol::TrsvArguments{.batch = s.batch,
                                 .l = submatrix(s.l, top, known, n - top, right - known),
                                 .x0 = s.rows(s.x, known, top, n),
                                 .b1 = s.rows(known == 0 ? s.b : s.x, top, n, n),
                                 .x1 = s.rows(s.x, top, n, n),
                                 .unit_diagonal = s.unit_diagonal});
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
  plan.add(chol::TrsmArguments{.batch = s.batch,
                               .l = submatrix(s.l, top, top, bottom - top, bottom - top),
                               .b = transposed(s.rows(top == 0 ? s.b : s.x, top, bottom, bottom)),
                               .x = transposed(s.rows(s.x, top, bottom, bottom)),
                               .unit_diagonal = s.unit_diagonal});
}

void substitute(Plan& plan, const System& s) {
  if (s.x.rows <= kBlock && s.x.cols <= kBlock) {
    plan.add(
        chol::SolveSmallArguments{s.batch, s.l, s.b, s.x, lanes_for(s.x.rows), s.unit_diagonal});
  } else if (s.x.cols <= kMaxVectors) {
    substitute_vectors(plan, s);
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
