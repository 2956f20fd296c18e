// The factorization. A small matrix is packed into one thread block. A large one takes, for each
// strip, one panel and one trailing update from the slabs that the panel leaves. Each panel but
// the first can run beside the update before it.

#include "plan/tuned/scratch.h"
#include "plan/tuned/strips.h"
#include "plan/tuned/tuned.h"

namespace mlx_cholesky::plan::tuned {

namespace {

void factor_packed(Plan& plan, const Factor& f, const chol::Factoring& whole) {
  const PackedArguments arguments{f.batch, whole, lower(f.a), lower(f.l)};
  if (whole.order <= 2 * kTile) return plan.add(Packed<2 * kTile>{arguments});
  plan.add(Packed<kLargestPacked>{arguments});
}

void factor_strips(Plan& plan, const Factor& f, const chol::Factoring& whole) {
  const Tuning& tuning = plan.tuning();
  const int n = whole.order, tiles = tiles_in(n);
  // A batch fills the GPU without overlap, and a retry seldom has anything to do.
  const std::vector<Strip> strips = strips_of(tuning, n, f.batch.count == 1 && !whole.retry);
  // The flags are the progress of each row of tiles, a count of tickets for each strip, and those
  // that the updates raise.
  long tickets = f.batch.count * tiles, flags = tickets + std::ssize(strips);
  std::vector<Updated> updated;
  int widest = 0;
  for (const Strip& strip : strips) {
    updated.push_back({flags, strip.spared > 0 ? strip.cols() : 0});
    flags += long{tiles - strip.first} * updated.back().cols;
    widest = std::max(widest, strip.slab_cols);
  }
  Layout fixed(flags);
  const long pivots = fixed.add(f.batch.count * tiles * kTile * sizeof(double));
  const long divisors = fixed.add(f.batch.count * widest * kTileBytes);
  // A large batch is done soonest with all the thread blocks that fit a multiprocessor. Otherwise
  // the time is that of the chain of diagonal tiles, and spare shared memory keeps neighbours out.
  const bool is_crowded = f.batch.count * tiles >= tuning.crowded_rows;
  const int shared_bytes = is_crowded ? kFactorPanelBytes : kMostSharedBytes;

  const View l = lower(f.l);
  View a = lower(f.a);
  plan.add(PivotsArguments{f.batch, a, fixed.request(plan), flags, pivots, tiles});
  for (size_t i = 0;; ++i, a = l, ++tickets) {
    const Strip& strip = strips[i];
    Layout layout = fixed;
    layout.add(strip.skipped * kSlabBytes);
    const Slabs slabs = layout.add_slabs(f.batch.count, strip.slab_rows, strip.slab_cols);
    const BufferNumber scratch = layout.request(plan);
    add_for_target<FactorPanel>(
        plan,
        FactorPanelArguments{f.batch, whole, a, l, scratch, pivots, divisors, tickets, updated[i],
                             slabs, tiles, strip.first, strip.last, shared_bytes});
    if (strip.last == tiles) break;

    const int edge = strip.last * kTile, rest = n - edge;
    const View l21 = submatrix(l, edge, strip.first * kTile, rest, strip.cols() * kTile);
    const Slabs l21_slabs = without_top_rows(slabs, strip.cols() - 1);
    add_product(plan,
                {.batch = f.batch,
                 .a = l21,
                 .b = l21,
                 .s = submatrix(a, edge, edge, rest, rest),
                 .c = submatrix(l, edge, edge, rest, rest),
                 .info = whole.retry ? f.info : View{},
                 .scratch = scratch,
                 .a_slabs = l21_slabs,
                 .b_slabs = l21_slabs,
                 .last = strip.cols(),
                 .sign = -1,
                 .lower_tiles_only = true,
                 .is_trailing = true,
                 .updated = updated[i + 1]},
                strips[i + 1].spared);
  }
}

}  // namespace

bool is_packed(const Tuning& tuning, const Factor& f) {
  return tuning.target != Target::kMetal && f.batch.count >= tuning.multiprocessors &&
         f.l.rows <= tuning.most_packed;
}

bool factor(Plan& plan, const Factor& f, const chol::Factoring& whole) {
  if (plan.tuning().target == Target::kMetal) return false;
  is_packed(plan.tuning(), f) ? factor_packed(plan, f, whole) : factor_strips(plan, f, whole);
  return true;
}

}  // namespace mlx_cholesky::plan::tuned
