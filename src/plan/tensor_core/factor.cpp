// The factorization. A small matrix is packed into one thread block. A large one takes, for each
// strip, one panel and one trailing update from the split tiles that the panel leaves. Each panel
// but the first can run beside the update before it.

#include "plan/portable/factor_records.h"
#include "plan/routes.h"
#include "plan/tensor_core/factor_records.h"
#include "plan/tensor_core/scratch.h"
#include "plan/tensor_core/strips.h"

namespace mlx_cholesky::plan::tensor_core {

namespace {

void factor_strips(Plan& plan, const Factor& f, const Factoring& whole) {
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
    widest = std::max(widest, strip.split_cols);
  }
  Layout fixed(flags);
  const long pivots = fixed.add(f.batch.count * tiles * kRemainderBytes);
  const long divisors = fixed.add(f.batch.count * widest * kTileBytes);
  // A large batch is fastest with as many thread blocks on a multiprocessor as fit. A small one
  // waits on its chain of diagonal tiles, so each thread block asks for more shared memory than it
  // needs, to have a multiprocessor nearly to itself.
  const bool is_crowded = f.batch.count * tiles >= tuning.crowded_rows;
  const int shared_bytes = is_crowded ? kFactorPanelBytes : kMostSharedBytes;

  const View l = lower(f.l);
  View a = lower(f.a);
  plan.add(PivotsArguments{f.batch, a, fixed.request(plan), flags, pivots, tiles});
  for (size_t i = 0;; ++i, a = l, ++tickets) {
    const Strip& strip = strips[i];
    Layout layout = fixed;
    layout.add(strip.skipped * kSplitTileBytes);
    const SplitTiles splits = layout.add_splits(f.batch.count, strip.split_rows, strip.split_cols);
    const BufferNumber scratch = layout.request(plan);
    plan.add(FactorPanelArguments{f.batch, whole, a, l, scratch, pivots, divisors, tickets,
                                  updated[i], splits, tiles, strip.first, strip.last, shared_bytes,
                                  tuning.target});
    if (strip.last == tiles) break;

    const int edge = strip.last * kTile, rest = n - edge;
    const View l21 = submatrix(l, edge, strip.first * kTile, rest, strip.cols() * kTile);
    const SplitTiles l21_splits = without_top_rows(splits, strip.cols() - 1);
    add_product(plan,
                {.batch = f.batch,
                 .a = l21,
                 .b = l21,
                 .s = submatrix(a, edge, edge, rest, rest),
                 .c = submatrix(l, edge, edge, rest, rest),
                 .info = whole.retry ? f.info : View{},
                 .scratch = scratch,
                 .a_splits = l21_splits,
                 .b_splits = l21_splits,
                 .last = strip.cols(),
                 .sign = -1,
                 .lower_tiles_only = true,
                 .is_narrow = true,
                 .updated = updated[i + 1]},
                strips[i + 1].spared);
  }
}

}  // namespace

bool factor(Plan& plan, const FactorTry& problem) {
  const auto& [f, whole] = problem;
  if (f.batch.count >= plan.tuning().multiprocessors && f.l.rows <= plan.tuning().most_packed) {
    plan.add(PackedArguments{f.batch, whole, lower(f.a), lower(f.l)});
    return true;
  }
  factor_strips(plan, f, whole);
  if (!whole.retry) plan.add(FixupArguments{f.batch, lower(f.l)});
  return true;
}

}  // namespace mlx_cholesky::plan::tensor_core
