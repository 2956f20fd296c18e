// Large products on Hopper: split a piece of both operands into TF32 halves, multiply, and go on to
// the next piece.

#include "plan/hopper/hopper.h"
#include "plan/hopper/records.h"

namespace mlx_cholesky::plan::hopper {

namespace {

// How many different matrices a view holds: one, the whole batch, or zero for anything between,
// since splitting those would copy a broadcast matrix.
long distinct_matrices(const Batch& batch, const View& view) {
  const long shared_axes = std::count(view.batch_strides, view.batch_strides + batch.axes, 0L);
  return shared_axes == batch.axes ? 1 : shared_axes == 0 ? batch.count : 0;
}

// Lays out an operand's slabs from `end` on, and moves `end` past them.
Slabs place_slabs(const Batch& batch, const View& view, long& end) {
  Slabs slabs{end, 0, static_cast<int>(pieces(view.rows, kSlabRows)),
              static_cast<int>(pieces(view.cols, chol::kTile)) * 2};
  const long matrices = distinct_matrices(batch, view), each = long{slabs.rows} * slabs.depth;
  slabs.per_matrix = matrices > 1 ? each : 0;
  end += matrices * each;
  return slabs;
}

}  // namespace

bool suits(const Tuning& tuning, const Product& p) {
  const double work = static_cast<double>(p.batch.count) * p.c.rows * p.c.cols * p.a.cols;
  return std::min({p.c.rows, p.c.cols, p.a.cols}) >= kWideTile && work >= tuning.least_split_work &&
         distinct_matrices(p.batch, p.a) > 0 && distinct_matrices(p.batch, p.b) > 0;
}

void multiply(Plan& plan, const Product& p) {
  const int piece = plan.tuning().split_depth;
  const int64_t tiles = pieces(p.c.rows, kWideTile) * pieces(p.c.cols, kWideTile);
  View s = p.s;
  // Last columns first, for the reason in metal/product.h.
  for (int left = (p.a.cols - 1) / piece * piece; left >= 0; left -= piece, s = p.c) {
    const int depth = std::min(piece, p.a.cols - left);
    const View a = submatrix(p.a, 0, left, p.a.rows, depth);
    const View b = submatrix(p.b, 0, left, p.b.rows, depth);
    long end = 0;
    const Slabs a_slabs = place_slabs(p.batch, a, end), b_slabs = place_slabs(p.batch, b, end);
    const BufferNumber scratch = plan.add_scratch("slabs", end * kSlabBytes);
    plan.add(SplitArguments{p.batch, a, b, scratch, a_slabs, b_slabs, b_slabs.first / 2,
                            (end - b_slabs.first) / 2});
    plan.add(SlabProduct<Halves::kTf32>{{.batch = p.batch,
                                         .a = a,
                                         .b = b,
                                         .s = s,
                                         .c = p.c,
                                         .scratch = scratch,
                                         .a_slabs = a_slabs,
                                         .b_slabs = b_slabs,
                                         .sign = p.sign,
                                         .mirrored = p.mirrored,
                                         .tiles_per_matrix = static_cast<int>(tiles),
                                         .multiprocessors = plan.tuning().multiprocessors}});
  }
}

}  // namespace mlx_cholesky::plan::hopper
