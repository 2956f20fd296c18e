// What the tuned planners share: the layout of their one scratch buffer, and the choice of variant.
#pragma once

#include <algorithm>
#include <utility>

#include "plan/plan.h"
#include "plan/tuned/records.h"

namespace mlx_cholesky::plan::tuned {

// Flags come first, and each later part starts on a cache line.
class Layout {
 public:
  explicit Layout(int64_t flags = 0) { add(flags * 4); }

  long add(int64_t bytes) {
    constexpr int kCacheLine = 128;
    return std::exchange(end_, end_ + pieces(bytes, kCacheLine) * kCacheLine);
  }

  Slabs add_slabs(int64_t matrices, int rows, int depth) {
    const long each = long{rows} * depth;
    return {add(matrices * each * kSlabBytes), matrices > 1 ? each : 0, rows, depth};
  }

  BufferNumber request(Plan& plan) const { return plan.add_scratch("slabs", end_); }

 private:
  int64_t end_ = 0;
};

inline int tiles_in(int size) {
  return static_cast<int>(pieces(size, kTile));
}

inline Slabs without_top_rows(Slabs slabs, int rows) {
  slabs.first += long{rows} * slabs.depth * kSlabBytes;
  slabs.rows -= rows;
  return slabs;
}

// How many different matrices a view holds: one, the whole batch, or zero for anything between,
// since splitting those would copy a broadcast matrix.
inline int64_t distinct_matrices(const Batch& batch, const View& view) {
  const long shared_axes = std::count(view.batch_strides, view.batch_strides + batch.axes, 0L);
  return shared_axes == batch.axes ? 1 : shared_axes == 0 ? batch.count : 0;
}

template <template <Target> typename Variant, typename Arguments>
void add_for_target(Plan& plan, const Arguments& arguments) {
  plan.tuning().target == Target::kHopper ? plan.add(Variant<Target::kHopper>{arguments})
                                          : plan.add(Variant<Target::kAmpere>{arguments});
}

// Fills in the fields that follow from the rest, and leaves at least `spared` multiprocessors free.
inline void add_product(Plan& plan, ProductArguments p, int spared = 0) {
  const bool is_hopper = plan.tuning().target == Target::kHopper;
  const ProductShape shape =
      is_hopper ? kProductShape<Target::kHopper> : kProductShape<Target::kAmpere>;
  p.tasks = static_cast<int>(p.lower_tiles_only
                                 ? 2 * lower_tiles(p.c, shape.rows())
                                 : pieces(p.c.rows, shape.rows()) * pieces(p.c.cols, shape.cols));
  p.clusters = std::max((plan.tuning().multiprocessors - spared) / shape.cluster, 1);
  // More clusters help only if they save a whole round of tasks.
  if (spared > 0) p.clusters = static_cast<int>(pieces(p.tasks, pieces(p.tasks, p.clusters)));
  add_for_target<SlabProduct>(plan, p);
}

// The columns in a strip of a factor or a solve. Half a strip costs a little speed, and is taken
// where a whole one would be a large share of a large matrix's memory.
inline int strip_for(const Tuning& tuning, int n, int halved_up_to = 4) {
  const int whole = tuning.panel_strip;
  return n > 2 * whole && n <= halved_up_to * whole && whole % (4 * kTile) == 0 ? whole / 2 : whole;
}

}  // namespace mlx_cholesky::plan::tuned
