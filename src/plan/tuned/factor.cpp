// The factorization. A small matrix is packed into one thread block. A large one takes, for each
// strip, one panel and one trailing update from the slabs that the panel leaves.

#include "plan/tuned/scratch.h"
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
  const int n = whole.order, tiles = tiles_in(n), width = strip_for(tuning, n) / kTile;
  // The flags are the progress of each row of tiles, then a count of tickets for each strip.
  long tickets = f.batch.count * tiles;
  const long flags = tickets + pieces(tiles, width);
  Layout fixed(flags);
  const long pivots = fixed.add(f.batch.count * tiles * kTile * sizeof(double));
  // A large batch is done soonest with all the thread blocks that fit a multiprocessor. Otherwise
  // the time is that of the chain of diagonal tiles, and spare shared memory keeps neighbours out.
  const bool is_crowded = f.batch.count * tiles >= tuning.crowded_rows;
  const int shared_bytes = is_crowded ? kFactorPanelBytes : kMostSharedBytes;

  const View l = lower(f.l);
  View a = lower(f.a);
  plan.add(PivotsArguments{f.batch, a, fixed.request(plan), flags, pivots, tiles});
  for (int first = 0, last = 0; first < tiles; first = last, a = l, ++tickets) {
    // The last strip may be twice as wide, as so small a trailing update would not fill the GPU.
    last = tiles - first <= 2 * width ? tiles : first + width;
    // Tiles in a strip's first row, or in the matrix's last column, need no slabs.
    Layout layout = fixed;
    const Slabs slabs =
        layout.add_slabs(f.batch.count, tiles - first - 1, std::min(last, tiles - 1) - first);
    const long divisors = layout.add(f.batch.count * slabs.depth * kTileBytes);
    const BufferNumber scratch = layout.request(plan);
    add_for_target<FactorPanel>(
        plan, FactorPanelArguments{f.batch, whole, a, l, scratch, pivots, divisors, tickets, slabs,
                                   tiles, first, last, shared_bytes});
    if (last == tiles) break;

    const int edge = last * kTile, rest = n - edge;
    const View l21 = submatrix(l, edge, first * kTile, rest, width * kTile);
    const Slabs l21_slabs = without_top_rows(slabs, width - 1);
    add_product(plan, {.batch = f.batch,
                       .a = l21,
                       .b = l21,
                       .s = submatrix(a, edge, edge, rest, rest),
                       .c = submatrix(l, edge, edge, rest, rest),
                       .info = whole.retry ? f.info : View{},
                       .scratch = scratch,
                       .a_slabs = l21_slabs,
                       .b_slabs = l21_slabs,
                       .last = width,
                       .sign = -1,
                       .lower_tiles_only = true});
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
