// L X = B for n <= 32 and many columns.
//
// Every threadgroup reads L. Each of its threads owns one column of B and X, and keeps it in
// registers.
//
// Budget: 5 KB of threadgroup memory.

#include "common/lanes.h"

namespace chol {

struct TrsmSmallArguments {
  Batch batch;
  View l;
  View b;
  View x;
  bool unit_diagonal;
};

METAL_FUNC void trsm_small(const device float* l_in, const device float* b_in, device float* out,
                           const constant TrsmSmallArguments& p, uint3 group,
                           threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const int left = int(group.x) * kTileThreads + simdgroup * kLanes;
  const Line b = line_of(flipped(open_input(b_in, out, p.batch, p.b, matrix)), left + lane);
  const Line x = line_of(flipped(open_window(out, p.batch, p.x, matrix)), left + lane);
  const Window l = open_input(l_in, out, p.batch, p.l, matrix);
  const bool is_thin = l.rows <= kThin;

  float column[kBlock] = {};
  if (is_thin) {
    get_run<kThin, 2>(column, b);
  } else {
    get_run<kBlock, 2>(column, b);
  }
  if (simdgroup == 0) load_block<kBlock>(stage, l, lane);
  if (simdgroup == 1)
    stage[lane * kPitch + kBlock] = reciprocal_of(get(line_of(l, lane), lane), p.unit_diagonal);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (left >= p.x.cols) return;

  substitute_row(column, stage, l.rows);
  if (is_thin) {
    put_run<kThin, 2>(out, x, column);
  } else {
    put_run<kBlock, 2>(out, x, column);
  }
}

}  // namespace chol

KERNEL(trsm_small, trsm_small, kTileThreads, kBlockFloats);
