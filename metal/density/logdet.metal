// log det (L L^T) = 2 sum of log |L(i, i)|. Or, given a point's z = L^-1 deviation, its
// log-density:
//   -sum of (log |L(i, i)| + z(i)^2 / 2 + log(2 pi) / 2).
//
// Once an entry of z has overflowed, substitution turns later ones into NaN. They stand for
// infinity, unless the deviation itself has a NaN.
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
  View diagonal;  // a column, as are the next two, which may be left out
  View z;
  View deviation;
  View value;  // one entry
  int width;   // a power of two, up to kLogdetThreads
};

constant constexpr float kLogRootTwoPi = 0.918938533f;

// The last entry stands in for those beyond it, so that no load waits for another.
METAL_FUNC void get_spaced(thread float* values, Line line, int first, int gap) {
  UNROLL
  for (int j = 0; j < kLogdetRun; ++j) {
    values[j] = line.base[line.offset + min(first + j * gap, line.cols - 1) * line.stride];
  }
}

METAL_FUNC void logdet(const device float* diagonal_in, const device float* z_in,
                       const device float* deviation_in, device float* out,
                       const constant LogdetArguments& p, uint3 group, threadgroup float* sums,
                       int index) {
  const long matrix = batch_index(p.batch, group) * (kLogdetThreads / p.width) + index / p.width;
  const int place = index & (p.width - 1);
  const Line diagonal = line_of(flipped(open_window(diagonal_in, p.batch, p.diagonal, matrix)), 0);
  const Line z = line_of(flipped(open_window(z_in, p.batch, p.z, matrix)), 0);
  const Line deviation =
      line_of(flipped(open_window(deviation_in, p.batch, p.deviation, matrix)), 0);

  const bool has_point = p.z.cols > 0;

  // A very long diagonal would lose digits in a plain sum, so each rounding is carried forward.
  float sum = 0.0f;
  float lost = 0.0f;
  NO_UNROLL
  for (int run = ceil_div(diagonal.cols, kLogdetRun * p.width) - 1; run >= 0; --run) {
    const int first = run * kLogdetRun * p.width + place;
    float entries[kLogdetRun];
    float whitened[kLogdetRun] = {};
    float deviations[kLogdetRun] = {};
    get_spaced(entries, diagonal, first, p.width);
    if (has_point) {
      get_spaced(whitened, z, first, p.width);
      get_spaced(deviations, deviation, first, p.width);
    }
    float logs = lost;
    UNROLL
    for (int j = 0; j < kLogdetRun; ++j) {
      const float rest = isnan(whitened[j]) ? precise::abs(deviations[j]) + INFINITY
                                            : 0.5f * whitened[j] * whitened[j] + kLogRootTwoPi;
      const float term = precise::log(precise::abs(entries[j])) + (has_point ? rest : 0.0f);
      logs += first + j * p.width < diagonal.cols ? term : 0.0f;
    }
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
  put(out, line_of(open_window(out, p.batch, p.value, matrix), place), 0,
      has_point ? 0.0f - sum : 2.0f * sum);
}

}  // namespace chol

KERNEL(logdet, kLogdetThreads, kLogdetThreads);
