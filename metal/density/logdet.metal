// log det (L L^T) = 2 sum of log |L(i, i)|.
//
// Each matrix has `width` neighbouring threads, whose sums meet in a tree.
//
// Budget: 1 KB of threadgroup memory.

#include "common/grid.h"
#include "common/window.h"

namespace chol {

enum : int {
  kLogdetThreads = 256,
  kLogdetRun = 4,  // entries that a thread loads together
};

struct LogdetArguments {
  Batch batch;
  View l;
  View value;  // one entry
  int width;   // a power of two, up to kLogdetThreads
};

METAL_FUNC void logdet(const device float* l_in, device float* out,
                       const constant LogdetArguments& p, uint3 group, threadgroup float* sums,
                       int index) {
  const long matrix = batch_index(p.batch, group) * (kLogdetThreads / p.width) + index / p.width;
  const int place = index & (p.width - 1);
  const Window l = open_window(l_in, p.batch, p.l, matrix);
  const Line diagonal = Line{l_in, l.offset, l.row_stride + l.col_stride, l.rows, 0, l.rows};

  // A very long diagonal would lose digits in a plain sum, so each rounding is carried forward.
  float sum = 0.0f;
  float lost = 0.0f;
  NO_UNROLL
  for (int run = ceil_div(l.rows, kLogdetRun * p.width) - 1; run >= 0; --run) {
    float entries[kLogdetRun];
    UNROLL
    for (int j = 0; j < kLogdetRun; ++j) {
      const int i = (run * kLogdetRun + j) * p.width + place;
      entries[j] = holds(diagonal, i) ? get(diagonal, i) : 1.0f;
    }
    float logs = lost;
    UNROLL
    for (int j = 0; j < kLogdetRun; ++j) logs += precise::log(precise::abs(entries[j]));
    const float before = sum;
    sum += logs;
    lost = isfinite(sum) ? logs - (sum - before) : 0.0f;
  }

  NO_UNROLL
  for (int others = p.width / 2; others > 0; others /= 2) {
    if (place >= others && place < 2 * others) sums[index] = sum;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (place < others) sum += sums[index + others];
  }
  put(out, line_of(open_window(out, p.batch, p.value, matrix), place), 0, 2.0f * sum);
}

}  // namespace chol

KERNEL(logdet, kLogdetThreads, kLogdetThreads);
