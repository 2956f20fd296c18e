// The factorization on Hopper: for each strip, one panel launch and one trailing update, both from
// the fp16 halves of the strip that the panel leaves in scratch memory.

#include "plan/hopper/hopper.h"
#include "plan/hopper/records.h"

namespace mlx_cholesky::plan::hopper {

using chol::kTile;

void factor_strips(Plan& plan, const Factor& f, const chol::Factoring& whole) {
  const Tuning& tuning = plan.tuning();
  const int n = whole.order, tiles = static_cast<int>(pieces(n, kTile));
  // The last strip may be twice as wide, as so small a trailing update would not fill the GPU.
  const auto strip_end = [&](int first) {
    const int width = tuning.panel_strip / kTile;
    return tiles - first <= 2 * width ? tiles : first + width;
  };
  // Tiles in a strip's first row, or in the matrix's last column, need no slabs.
  const auto depth_of = [&](int first) { return std::min(strip_end(first), tiles - 1) - first; };

  long slabs_per_matrix = 0, counters = f.batch.count * tiles;
  for (int first = 0; first < tiles; first = strip_end(first), ++counters) {
    slabs_per_matrix = std::max(slabs_per_matrix, long{tiles - first - 1} * depth_of(first));
  }
  FactorScratch layout{.pivots = f.batch.count * slabs_per_matrix * kSlabBytes,
                       .padded_rows = pieces(n, kWideTile) * kWideTile};
  layout.units = layout.pivots + f.batch.count * layout.padded_rows * long{sizeof(double)};
  layout.counters = layout.units + f.batch.count * layout.padded_rows * long{sizeof(float)};
  const BufferNumber scratch = plan.add_scratch("slabs", layout.counters + counters * sizeof(int));

  const View l = lower(f.l);
  View a = lower(f.a);
  plan.add(PrepareArguments{f.batch, a, scratch, layout, counters});
  for (int strip = 0, first = 0; first < tiles; ++strip, first = strip_end(first), a = l) {
    const int last = strip_end(first);
    Slabs slabs{0, slabs_per_matrix, tiles - first - 1, depth_of(first)};
    const PanelArguments panel{f.batch, whole, a,     l,     scratch, layout,
                               slabs,   strip, tiles, first, last};
    // A large batch is done soonest with all three thread blocks that fit a multiprocessor.
    // Otherwise the time is that of the chain of diagonal tiles, which runs faster with fewer
    // neighbours and more registers.
    f.batch.count >= tuning.multiprocessors ? plan.add(Panel<3>{panel}) : plan.add(Panel<2>{panel});
    if (last == tiles) break;

    const int top = first * kTile, edge = last * kTile, rest = n - edge;
    slabs.first += (last - first - 1) * slabs.depth;
    slabs.rows -= last - first - 1;
    const View l21 = submatrix(l, edge, top, rest, edge - top);
    const View l22 = submatrix(l, edge, edge, rest, rest);
    plan.add(SlabProduct<Halves::kFp16>{
        {.batch = f.batch,
         .a = l21,
         .b = l21,
         .s = submatrix(a, edge, edge, rest, rest),
         .c = l22,
         .info = whole.retry ? f.info : View{},
         .scratch = scratch,
         .a_slabs = slabs,
         .b_slabs = slabs,
         .units = layout.units + edge * long{sizeof(float)},
         .padded_rows = layout.padded_rows,
         .sign = -1,
         .lower_tiles_only = true,
         .tiles_per_matrix = static_cast<int>(lower_tiles(l22, kWideTile)),
         .multiprocessors = tuning.multiprocessors}});
  }
}

}  // namespace mlx_cholesky::plan::hopper
