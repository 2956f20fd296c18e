// L X = B for up to 64 rows and many columns: a small solve, or a step of a large one.
//
// Every threadgroup reads L. Each of its threads owns one column of B and X.
//
// Budget: 14 KB of threadgroup memory.

#include "solve/columns.h"

namespace chol {

struct TrsmWideArguments {
  Batch batch;
  View l;
  View b;
  View x;
  bool unit_diagonal;
};

template <int Rows>
METAL_FUNC void trsm_wide(const device float* l, const device float* b, device float* out,
                          const constant TrsmWideArguments& p, uint3 group,
                          threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const int left = int(group.x) * kTileThreads + simdgroup * kLanes;
  load_triangle<Rows>(stage, open_input(l, out, p.batch, p.l, matrix), p.unit_diagonal, simdgroup,
                      lane);
  Column<Rows> column = {};
  column.load_device(open_input(b, out, p.batch, p.b, matrix), left + lane);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (left >= p.x.cols) return;

  const Window x = open_window(out, p.batch, p.x, matrix);
  NO_UNROLL
  for (int top = 0; top < Rows; top += kBlock) {
    column.solve(stage, top, p.l.rows);
    put_run<Column<Rows>::kRun, 2>(out, line_of(flipped(corner(x, top, 0)), left + lane),
                                   column.solved);
  }
}

}  // namespace chol

KERNEL(trsm_wide<{8, 32}>, kTileThreads, kBlockFloats);
KERNEL(trsm_wide<64>, kTileThreads, 3 * kBlockFloats);
