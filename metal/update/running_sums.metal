// W(j) = V - (T(0) + ... + T(j)) for each strip j of an update by products, in T's place. Every
// matrix starts at the second strip's rows, and only those under strip j are wanted of W(j).
//
// A thread owns an entry in all the matrices.
//
// Budget: 0 KB of threadgroup memory.

#include "common/block.h"

namespace chol {

struct RunningSumsArguments {
  Batch batch;
  View v;
  View w;  // the first; each of the others lies below the last
  int width;
};

METAL_FUNC void running_sums(const device float* v, device float* out,
                             const constant RunningSumsArguments& p, uint3 group, int index) {
  const long matrix = batch_index(p.batch, group);
  const uint own = group.x * kTileThreads + uint(index);
  const int row = int(own / uint(p.w.cols));
  const int col = int(own % uint(p.w.cols));
  if (matrix >= p.batch.count || row >= p.w.rows) return;
  const Window w = corner(open_window(out, p.batch, p.w, matrix), row, col);
  const int count = row / p.width + 1;
  Line terms = {out, w.offset, p.w.rows * w.row_stride, count, 0, count};
  float rest = get(line_of(open_window(v, p.batch, p.v, matrix), row), col);
  NO_UNROLL
  for (; terms.last > 0; terms.cols = terms.last -= kThin, terms.offset += kThin * terms.stride) {
    float values[kThin];
    get_run<kThin, 2>(values, terms);
    UNROLL
    for (int j = 0; j < kThin; ++j) values[j] = rest -= values[j];
    put_run<kThin, 2>(out, terms, values);
  }
}

}  // namespace chol

KERNEL(running_sums, kTileThreads, 0);
