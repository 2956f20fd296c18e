// C = (A - B) * W, entry by entry. B and W may be left out, and A and B count as zero beyond their
// edges. These are the moves that put a factor together, lay right-hand sides side by side, or
// prepare a weighted Gram matrix.
//
// A simdgroup owns a block of C. It passes through threadgroup memory, so that each view is walked
// along its denser axis.
//
// Budget: 9 KB of threadgroup memory.

#include "common/grid.h"
#include "common/lanes.h"

namespace chol {

struct DifferenceArguments {
  Batch batch;
  View a;
  View b;
  View verdict;  // if this one entry is NaN, so is C; or else empty
  View c;
  View w;
};

METAL_FUNC void difference(const device float* a, const device float* b,
                           const device float* verdict, const device float* w, device float* out,
                           const constant DifferenceArguments& p, uint3 group,
                           threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  const uint index = group.x * kSmallSimdgroups + uint(simdgroup);
  const uint across = uint(ceil_div(p.c.cols, kBlock));
  if (matrix >= p.batch.count || int(index / across) >= ceil_div(p.c.rows, kBlock)) return;
  const int top = int(index / across) * kBlock;
  const int left = int(index % across) * kBlock;
  threadgroup float* block = stage + simdgroup * kBlockFloats;
  const Window c = corner(open_window(out, p.batch, p.c, matrix), top, left);
  if (isnan(get(line_of(open_input(verdict, out, p.batch, p.verdict, matrix), 0), 0))) {
    return fill_block<kBlock>(out, c, NAN, lane);
  }

  load_block<kBlock>(block, corner(open_window(a, p.batch, p.a, matrix), top, left), lane);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  NO_UNROLL
  for (int step = p.b.rows > 0 ? 0 : 1; step < (p.w.rows > 0 ? 2 : 1); ++step) {
    const Window other =
        step == 0 ? open_window(b, p.batch, p.b, matrix) : open_window(w, p.batch, p.w, matrix);
    float own[kBlock];
    get_run<kBlock, 2>(own, line_of(flipped(corner(other, top, left)), lane));
    UNROLL
    for (int i = 0; i < kBlock; ++i) {
      const float entry = block[i * kPitch + lane];
      block[i * kPitch + lane] = step == 0 ? entry - own[i] : entry * own[i];
    }
  }
  store_block<kBlock>(out, c, block, lane);
}

}  // namespace chol

KERNEL(difference, kSmallThreads, seated_floats(kBlock));
