// Large products: split some columns of both operands into split tiles, multiply, and go on to the
// next.

#include "plan/portable/product.h"
#include "plan/routes.h"
#include "plan/tensor_core/scratch.h"

namespace mlx_cholesky::plan::tensor_core {

namespace {

// Fewer would leave nearly all of the GPU idle.
constexpr int kLeastTiles = 9;
// With fewer, a cluster's tiles are mostly padding.
constexpr int kLeastRows = 3 * kTile + 1;

int64_t tall_tiles(const Product& p) {
  return p.batch.count * ceil_div(p.c.rows, kTallTile) * ceil_div(p.c.cols, kTallTile);
}

bool suits(const Tuning& tuning, const Product& p) {
  const double work = static_cast<double>(p.batch.count) * p.c.rows * p.c.cols * p.a.cols;
  const int64_t tiles = tall_tiles(p);
  return p.c.rows >= kLeastRows && std::min(p.c.cols, p.a.cols) > kTile && tiles >= kLeastTiles &&
         work >= tuning.least_split_work && distinct_matrices(p.batch, p.a) > 0 &&
         distinct_matrices(p.batch, p.b) > 0;
}

// A long sum with too few tiles to fill the GPU is split among thread blocks.
bool multiply_split_k(Plan& plan, const Product& p) {
  const SplitK split = split_k(p);
  const bool fills = tall_tiles(p) / (p.c.above ? 1 : 2) >= plan.tuning().multiprocessors / 2;
  if (split.is_thin || !split.pays || (fills && suits(plan.tuning(), p))) return false;
  sum_partials(plan, p, split.depth, [&](const View& partials) {
    multiply(plan,
             {.batch = p.batch, .a = p.a, .b = p.b, .c = partials, .partial_depth = split.depth});
  });
  return true;
}

}  // namespace

bool multiply(Plan& plan, const Product& p) {
  if (p.partial_depth > 0) {
    plan.add(PartialsArguments{p.batch, p.a, p.b, p.c, p.partial_depth, plan.tuning().target});
    return true;
  }
  if (multiply_split_k(plan, p)) return true;
  if (!suits(plan.tuning(), p)) return false;
  const int64_t a_matrices = distinct_matrices(p.batch, p.a);
  const int64_t b_matrices = distinct_matrices(p.batch, p.b);
  const bool is_gram = is_same(p.a, p.b);
  // A product of large square matrices, as in an inverse or a gradient, splits fewer columns at a
  // time, so that its scratch stays small beside them.
  const int side = std::max(p.c.rows, p.c.cols), most = plan.tuning().split_depth;
  const bool is_square = side > 2 * most && p.a.cols >= side;
  const int width = tiles_in(is_square ? std::clamp(side / 16, most / 4, most) : most);
  // Last columns first: a factor's columns shrink, and adding the small terms first loses the
  // least.
  for (int last = tiles_in(p.a.cols), first = 0; last > 0; last = first) {
    first = (last - 1) / width * width;
    // Narrow split tiles are the faster, and lose nothing that counts in a Gram matrix.
    const bool is_narrow = is_gram && is_full(p.a) && (last - first) % 2 == 0;
    Layout layout;
    const SplitTiles a_splits = layout.add_splits(a_matrices, tiles_in(p.a.rows), last - first);
    const SplitTiles b_splits =
        is_gram ? a_splits : layout.add_splits(b_matrices, tiles_in(p.b.rows), last - first);
    const BufferNumber scratch = layout.request(plan);
    const auto columns = [&](const View& view) {
      return submatrix(view, 0, first * kTile, view.rows, view.cols - first * kTile);
    };
    plan.add(SplitArguments{.batch = p.batch,
                            .a = columns(p.a),
                            .b = columns(p.b),
                            .scratch = scratch,
                            .a_splits = a_splits,
                            .b_splits = b_splits,
                            .a_count = a_matrices * a_splits.rows * a_splits.depth,
                            .b_count = is_gram ? 0 : b_matrices * b_splits.rows * b_splits.depth,
                            .is_narrow = is_narrow});
    add_product(plan, {.batch = p.batch,
                       .a = p.a,
                       .b = p.b,
                       .s = p.s,
                       .c = p.c,
                       .scratch = scratch,
                       .a_splits = a_splits,
                       .b_splits = b_splits,
                       .first = first,
                       .last = last,
                       .sign = p.sign,
                       .mirrored = p.mirrored,
                       .lower_tiles_only = p.mirrored,
                       .is_narrow = is_narrow});
  }
  return true;
}

}  // namespace mlx_cholesky::plan::tensor_core
