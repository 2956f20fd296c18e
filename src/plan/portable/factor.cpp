// The Cholesky factorization: blocked, in strips that are taken one tile of columns at a time. It
// is right-looking between strips. Inside one it is left-looking where that fills the GPU.
//
// Nothing copies A into L first. The first dispatch to touch an entry reads it from A, whatever A's
// strides; later ones read L.

#include "plan/portable/factor_records.h"
#include "plan/routes.h"
#include "plan/views.h"

namespace mlx_cholesky::plan {

namespace {

// Up to a tile, one kernel does everything.
void factor_whole(Plan& plan, const Factor& f, const Outcome& outcome) {
  if (f.l.rows <= kBlock) {
    plan.add(SmallArguments{f.batch, lower(f.a), lower(f.l), outcome, lanes_for(f.l.rows)});
  } else {
    plan.add(MediumArguments{f.batch, lower(f.a), lower(f.l), outcome});
  }
}

}  // namespace

void portable::factor(Plan& plan, const FactorTry& problem) {
  const auto& [f, whole] = problem;
  const int n = whole.order;
  const View a = lower(f.a), l = lower(f.l);
  // The columns [left, right) from row `top` down, once L's columns before `k` have been taken off.
  auto rest = [&](int k, int top, int left, int right) {
    return submatrix(k == 0 ? a : l, top, left, n - top, right - left);
  };
  auto result = [&](int top, int left, int right) { return rest(n, top, left, right); };

  for (int strip = 0; strip < n; strip += plan.tuning().strip) {
    const int edge = std::min(strip + plan.tuning().strip, n);
    const bool looks_left =
        ceil_div(n - strip, kTile) * f.batch.count >= plan.tuning().left_looking_groups;
    plan.add(Potf2Arguments{f.batch, whole, rest(strip, strip, strip, edge),
                            result(strip, strip, edge)});
    for (int k = strip, next = k + kTile; k < edge && next < n; k = next, next += kTile) {
      plan.add(TrsmArguments{.batch = f.batch,
                             .l = submatrix(l, k, k, kTile, kTile),
                             .b = rest(k, next, k, next),
                             .x = result(next, k, next),
                             .info = whole.retry ? f.info : View{},
                             .retry = whole.retry});
      if (next >= edge) break;
      // The strip so far updates the next tile of columns, or the last tile updates all the rest.
      // Either also factors the diagonal tile at `next`.
      const int from = looks_left ? strip : k, to = looks_left ? std::min(next + kTile, n) : edge;
      plan.add(SyrkArguments{f.batch, whole, result(next, from, next), rest(from, next, next, to),
                             result(next, next, to)});
    }
    if (edge < n) {
      plan.add(TrailingArguments{f.batch, whole, result(edge, strip, edge),
                                 rest(strip, edge, edge, n), result(edge, edge, n)});
    }
  }
  if (!whole.retry) plan.add(FixupArguments{f.batch, l});
}

void schedule(Plan& plan, const Factor& f) {
  const int n = f.l.rows;
  if (n <= kTile) return factor_whole(plan, f, {.slack = f.slack, .buffer = f.info.buffer});
  schedule(plan, FactorTry{f, {.slack = f.slack, .order = n, .info = f.info.buffer}});
}

// Every try is dispatched, since the host cannot know which are needed. A retry's threadgroups end
// at once where their matrix has already succeeded.
void schedule(Plan& plan, const JitteredFactor& problem) {
  const Factor& f = problem.factor;
  if (f.l.rows <= kTile) {
    return factor_whole(plan, f, {{}, problem.jitter, problem.tries, problem.added.buffer});
  }
  for (int index = 0; index <= problem.tries; ++index) {
    const bool retry = index > 0;
    schedule(plan, FactorTry{{f.batch, retry ? f.l : f.a, f.l, f.info},
                             {.order = f.l.rows, .info = f.info.buffer, .retry = retry}});
    plan.add(JudgeTryArguments{f.batch, f.a, problem.jitter, f.l, f.info.buffer,
                               problem.added.buffer, index});
    plan.add(JitterArguments{f.batch, f.a, problem.jitter, f.info, f.l, index + 1,
                             /*gives_up=*/index == problem.tries});
  }
}

}  // namespace mlx_cholesky::plan
