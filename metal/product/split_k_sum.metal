// C(i) = S + sign (the sum of the i-th 64 partial sums), always in the same order: one level of the
// tree that adds up a long product.
//
// A thread owns one entry of one C(i).
//
// Budget: 0 KB of threadgroup memory.

#include "common/grid.h"
#include "product/entry.h"

namespace chol {

enum : int { kPartialsAtOnce = 64 };

struct SplitKSumArguments {
  Batch batch;
  View partials;  // the first; each of the others lies below the last, as does each C(i)
  View s;
  View c;
  int count;
  float sign;
  bool mirrored;  // whether the lower triangle is written above the diagonal too
};

METAL_FUNC void split_k_sum(const device float* partials, const device float* s, device float* out,
                            const constant SplitKSumArguments& p, uint3 group, int simdgroup,
                            int lane) {
  const long matrix = batch_index(p.batch, group);
  const long index = long(group.x) * kTileThreads + simdgroup * kLanes + lane;
  const long stacked_row = index / p.c.cols;
  const int sum = int(stacked_row) / p.c.rows;
  if (matrix >= p.batch.count || sum >= ceil_div(p.count, kPartialsAtOnce)) return;
  const int row = int(stacked_row - long(sum) * p.c.rows);
  const int col = int(index - stacked_row * p.c.cols);

  const Window from = corner(open_window(partials, p.batch, p.partials, matrix), row, col);
  const long gap = p.partials.rows * from.row_stride;
  const Line terms =
      Line{partials, from.offset + long(sum) * kPartialsAtOnce * gap,           gap, 0,
           0,        min(p.count - sum * kPartialsAtOnce, int(kPartialsAtOnce))};
  constexpr int kRun = 16;  // terms that are loaded before any is waited for
  float sums[4] = {};
  NO_UNROLL
  for (Line rest = terms; rest.last > 0; rest.last -= kRun, rest.offset += kRun * gap) {
    float values[kRun];
    get_run<kRun, 2>(values, rest);
    UNROLL
    for (int j = 0; j < kRun; ++j) sums[j % 4] += values[j];
  }

  Window c = corner(open_window(out, p.batch, p.c, matrix), row, col);
  c.offset += long(sum) * p.c.rows * c.row_stride;
  finish_entry(out, c, corner(open_input(s, out, p.batch, p.s, matrix), row, col),
               p.sign * ((sums[0] + sums[1]) + (sums[2] + sums[3])), p.mirrored);
}

}  // namespace chol

KERNEL(split_k_sum, kTileThreads, 0);
