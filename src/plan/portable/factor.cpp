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

// Beyond this, a matrix's blocks no longer stay in the cache between their uses.
constexpr int kLargestWhole = 4 * kTile;

// One kernel does everything up to a tile, and for larger matrices if they are many enough to fill
// the GPU with a simdgroup each.
bool is_taken_whole(const Plan& plan, const Factor& f) {
  const Tuning& tuning = plan.tuning();
  const int n = f.l.rows;
  return n <= kTile ||
         (n <= kLargestWhole && f.batch.count >= tuning.least_batch &&
          (n - 1) % kTile < tuning.most_remainder && route_of(tuning.target).factor == nullptr);
}

void factor_whole(Plan& plan, const Factor& f, const Outcome& outcome) {
  if (f.l.rows <= kBlock) return plan.add(SmallArguments{f.batch, f.a, f.l, outcome});
  plan.add(MediumArguments{f.batch, f.a, f.l, outcome});
}

// The columns [left, right) from row `top` down.
struct Columns {
  View a;
  View l;

  // Once L's columns before `k` have been taken off.
  View rest(int k, int top, int left, int right) const {
    return submatrix(k == 0 ? a : l, top, left, l.rows - top, right - left);
  }
  View result(int top, int left, int right) const { return rest(l.rows, top, left, right); }
};

// Two dispatches for each tile of columns in [strip, edge).
void factor_strip(Plan& plan, const FactorTry& problem, const Columns& c, int strip, int edge,
                  bool looks_left) {
  const auto& [f, whole] = problem;
  const int n = whole.order;
  plan.add(Potf2Arguments{f.batch, whole, c.rest(strip, strip, strip, edge),
                          c.result(strip, strip, edge)});
  for (int k = strip, next = k + kTile; k < edge && next < n; k = next, next += kTile) {
    plan.add(TrsmArguments{f.batch, whole, c.result(k, k, next), c.rest(k, next, k, next),
                           c.result(next, k, next)});
    if (next >= edge) break;
    // The strip so far updates the next tile of columns, or the last tile updates all the rest.
    // Either also factors the diagonal tile at `next`.
    const int from = looks_left ? strip : k, to = looks_left ? std::min(next + kTile, n) : edge;
    plan.add(SyrkArguments{f.batch, whole, c.result(next, from, next), c.rest(from, next, next, to),
                           c.result(next, next, to)});
  }
}

}  // namespace

void portable::factor(Plan& plan, const FactorTry& problem) {
  const auto& [f, whole] = problem;
  const Tuning& tuning = plan.tuning();
  const int n = whole.order;
  const Columns c{lower(f.a), lower(f.l)};
  for (int strip = 0; strip < n; strip += tuning.strip) {
    const int edge = std::min(strip + tuning.strip, n);
    const int64_t groups = ceil_div(n - strip, kTile) * f.batch.count;
    factor_strip(plan, problem, c, strip, edge, groups >= tuning.left_looking_groups);
    if (edge < n) {
      plan.add(TrailingArguments{f.batch, whole, c.result(edge, strip, edge),
                                 c.rest(strip, edge, edge, n), c.result(edge, edge, n)});
    }
  }
  if (!whole.retry) plan.add(FixupArguments{f.batch, c.l});
}

void schedule(Plan& plan, const Factor& problem) {
  Factor f = problem;
  const bool is_unwanted = f.info.rows == 0;
  if (is_taken_whole(plan, f)) {
    return factor_whole(plan, f,
                        {f.slack, {}, 0, (is_unwanted ? f.l : f.info).buffer, is_unwanted});
  }
  if (is_unwanted) f.info = plan.add_scratch("info", f.batch, 1, 1);
  schedule(plan, FactorTry{f, {.slack = f.slack, .order = f.l.rows, .info = f.info.buffer}});
}

// Every try is dispatched, since the host cannot know which are needed. A retry's threadgroups end
// at once where their matrix has already succeeded.
void schedule(Plan& plan, const JitteredFactor& problem) {
  Factor f = problem.factor;
  if (is_taken_whole(plan, f)) {
    return factor_whole(plan, f, {{}, problem.jitter, problem.tries, problem.added.buffer});
  }
  f.info = plan.add_scratch("info", f.batch, 1, 1);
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

void schedule(Plan& plan, const FactorGradient& p) {
  plan.add(FactorGradientArguments{p.batch, lower(p.l), lower(p.cotangent), p.g});
}

}  // namespace mlx_cholesky::plan
