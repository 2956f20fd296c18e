// C(i) = S + sign (the sum of the i-th 64 parts), always in the same order: one level of the tree
// that adds up a long product.
//
// A thread owns one entry of one C(i).
//
// Budget: 0 KB of threadgroup memory.
#pragma once

#include "grid.h"
#include "window.h"

namespace chol {

enum : int { kPartsAtOnce = 64 };

struct AddPartsArguments {
  Batch batch;
  View parts;  // the first; each of the others lies below the last, as does each C(i)
  View s;
  View c;
  int count;
  float sign;
  bool mirrored;  // whether the lower triangle is written above the diagonal too
};

METAL_FUNC void add_parts(const device float* parts, const device float* s, device float* out,
                          const constant AddPartsArguments& p, uint3 group, int simdgroup,
                          int lane) {
  const long matrix = batch_index(p.batch, group);
  const long index = long(group.x) * kTileThreads + simdgroup * kLanes + lane;
  const long stacked_row = index / p.c.cols;
  const int sum = int(stacked_row / p.c.rows);
  if (matrix >= p.batch.count || sum >= pieces(p.count, kPartsAtOnce)) return;
  const int row = int(stacked_row - long(sum) * p.c.rows);
  const int col = int(index - stacked_row * p.c.cols);

  const Window from = corner(open_window(parts, p.batch, p.parts, matrix), row, col);
  const long gap = p.parts.rows * from.row_stride;
  const Line terms = Line{parts, from.offset + long(sum) * kPartsAtOnce * gap,        gap, 0,
                          0,     min(p.count - sum * kPartsAtOnce, int(kPartsAtOnce))};
  float sums[4] = {};
  NO_UNROLL
  for (int first = 0; first < terms.last; first += 4) {
    UNROLL
    for (int j = 0; j < 4; ++j) sums[j] += get(terms, first + j);
  }
  const float value = get(line_of(open_input(s, out, p.batch, p.s, matrix), row), col) +
                      p.sign * ((sums[0] + sums[1]) + (sums[2] + sums[3]));

  Window c = corner(open_window(out, p.batch, p.c, matrix), row, col);
  c.offset += long(sum) * p.c.rows * c.row_stride;
  if (p.mirrored) {
    const float one[1] = {value};
    put_mirrored_run<1, 2>(out, c, one);
  } else {
    put(out, line_of(c, 0), 0, value);
  }
}

}  // namespace chol

[[max_total_threads_per_threadgroup(chol::kTileThreads)]] kernel void cholesky_add_parts(
    const device float* parts [[buffer(0)]], const device float* s [[buffer(1)]],
    device float* c [[buffer(2)]], const constant chol::AddPartsArguments& p [[buffer(3)]],
    uint3 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  chol::add_parts(parts, s, c, p, group, int(simdgroup), int(lane));
}
