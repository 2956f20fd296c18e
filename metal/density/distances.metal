// |L^-1 (x - mean)|^2 for up to 64 rows and many points, whose vectors never reach memory.
//
// Every threadgroup reads L. Each of its threads owns one point.
//
// Budget: 14 KB of threadgroup memory.

#include "density/overflow.h"
#include "solve/columns.h"

namespace chol {

struct DistancesArguments {
  Batch batch;
  View l;
  View x;  // a column for each point
  View mean;
  View squares;  // one row
};

// A block of a column loses that of the mean, a few entries at a time.
template <int Count>
METAL_FUNC void subtract_mean(thread float* values, Window mean, int col) {
  UNROLL
  for (int top = 0; top < Count; top += kThin) {
    float own[kThin];
    get_run<kThin, 2>(own, line_of(flipped(corner(mean, top, 0)), col));
    UNROLL
    for (int i = 0; i < kThin; ++i) values[top + i] -= own[i];
  }
}

template <int Rows>
METAL_FUNC void distances(const device float* l, const device float* x, const device float* mean,
                          device float* out, const constant DistancesArguments& p, uint3 group,
                          threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const int left = int(group.x) * kTileThreads + simdgroup * kLanes;
  load_triangle<Rows>(stage, open_window(l, p.batch, p.l, matrix), false, simdgroup, lane);
  Column<Rows> column = {};
  column.load_device(as_full(open_window(x, p.batch, p.x, matrix)), left + lane);
  const Window means = as_full(open_window(mean, p.batch, p.mean, matrix));
  subtract_mean<Column<Rows>::kRun>(column.solved, means, left + lane);
  if (Rows > kBlock) subtract_mean<kBlock>(column.next, corner(means, kBlock, 0), left + lane);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (left >= p.squares.cols) return;

  float sums[4] = {};
  NO_UNROLL
  for (int top = 0; top < Rows; top += kBlock) {
    column.solve(stage, top, p.l.rows);
    UNROLL
    for (int i = 0; i < Column<Rows>::kRun; ++i) {
      sums[i % 4] = fma(column.solved[i], column.solved[i], sums[i % 4]);
    }
  }
  put(out, line_of(open_window(out, p.batch, p.squares, matrix), 0), left + lane,
      distance_of((sums[0] + sums[1]) + (sums[2] + sums[3]), open_window(x, p.batch, p.x, matrix),
                  open_window(mean, p.batch, p.mean, matrix), left + lane));
}

}  // namespace chol

KERNEL(distances<{8, 32}>, kTileThreads, kBlockFloats);
KERNEL(distances<64>, kTileThreads, 3 * kBlockFloats);
