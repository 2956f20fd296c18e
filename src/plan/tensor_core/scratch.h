// What the tensor-core planners share: the layout of their one scratch buffer, and the product.
#pragma once

#include <algorithm>
#include <utility>

#include "plan/plan.h"
#include "plan/tensor_core/product_records.h"

namespace mlx_cholesky::plan::tensor_core {

// Flags come first, and everything after them starts on a cache line.
class Layout {
 public:
  explicit Layout(int64_t flags = 0) { add(flags * 4); }

  long add(int64_t bytes) {
    constexpr int kCacheLine = 128;
    return std::exchange(end_, end_ + ceil_div(bytes, kCacheLine) * kCacheLine);
  }

  SplitTiles add_splits(int64_t matrices, int rows, int depth) {
    const long each = long{rows} * depth;
    return {add(matrices * each * kSplitTileBytes), matrices > 1 ? each : 0, rows, depth};
  }

  BufferNumber request(Plan& plan) const { return plan.add_scratch("split tiles", end_); }

 private:
  int64_t end_ = 0;
};

inline int tiles_in(int size) {
  return static_cast<int>(ceil_div(size, kTile));
}

inline SplitTiles without_top_rows(SplitTiles splits, int rows) {
  splits.first += long{rows} * splits.depth * kSplitTileBytes;
  splits.rows -= rows;
  return splits;
}

// How many different matrices a view holds: one, or the whole batch. It is zero if the view is
// broadcast along only some axes, which these kernels do not take.
inline int64_t distinct_matrices(const Batch& batch, const View& view) {
  const long shared_axes = std::count(view.batch_strides, view.batch_strides + batch.axes, 0L);
  return shared_axes == batch.axes ? 1 : shared_axes == 0 ? batch.count : 0;
}

// Fills in the fields that follow from the rest, and leaves at least `spared` multiprocessors free.
inline void add_product(Plan& plan, ProductArguments p, int spared = 0) {
  p.target = plan.tuning().target;
  const ProductShape shape = product_shape(p.target);
  p.tasks = static_cast<int>(p.lower_tiles_only ? 2 * lower_tiles(p.c, shape.rows())
                                                : ceil_div(p.c.rows, shape.rows()) *
                                                      ceil_div(p.c.cols, shape.cols));
  p.clusters = std::max((plan.tuning().multiprocessors - spared) / shape.cluster, 1);
  // Take the fewest clusters that finish in the same number of rounds, and leave the rest to the
  // panel.
  if (spared > 0) p.clusters = static_cast<int>(ceil_div(p.tasks, ceil_div(p.tasks, p.clusters)));
  plan.add(p);
}

// The columns in a strip of a factor or a solve. For a matrix of between two and `halved_up_to`
// strips, a whole strip would need nearly as much scratch as the matrix has memory, so it is
// halved, at a small cost in speed.
inline int strip_for(const Tuning& tuning, int n, int halved_up_to = 4) {
  const int whole = tuning.panel_strip;
  return n > 2 * whole && n <= halved_up_to * whole && whole % (4 * kTile) == 0 ? whole / 2 : whole;
}

}  // namespace mlx_cholesky::plan::tensor_core
