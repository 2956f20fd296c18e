// M = L with the rotations of rotations.metal, in one pass. Along a row, in their order,
//   M(i, j) = cosine(j) L(i, j) + weight(j) w,   and then   w -= L(i, j) p(j),
// where w starts as v(i) in an update, and as zero in a downdate. So w is a running sum, and no
// entry waits for another's rotation.
//
// A simdgroup owns a few rows, up to the end of their diagonal tile, and a lane every 32nd column.
//
// Budget: 0 KB of threadgroup memory.

#include "common/block.h"
#include "common/grid.h"
#include "update/scan.h"

namespace chol {

enum : int {
  kRotatedRows = 4,  // they share each load of a rotation
  kRotatedRuns = 4,  // of 32 columns, which are loaded before any is waited for
};

struct RotateRowsArguments {
  Batch batch;
  View l;  // may be M
  View v;  // empty in a downdate
  View rotations;
  View m;  // row-major
};

METAL_FUNC void rotate_rows(const device float* l_buffer, const device float* v_buffer,
                            const device float* rotations, device float* out,
                            const constant RotateRowsArguments& p, uint3 group, int simdgroup,
                            int lane) {
  const long matrix = batch_index(p.batch, group);
  const int n = p.m.rows;
  // The longest rows come first.
  const int band = ceil_div(n, kRotatedRows) - 1 - (int(group.x) * kSmallSimdgroups + simdgroup);
  if (matrix >= p.batch.count || band < 0) return;
  const int top = band * kRotatedRows;
  const int end = (top | (kTile - 1)) + 1;
  const Window l = corner(open_input(l_buffer, out, p.batch, p.l, matrix), top, 0);
  const Window m = corner(as_lower(open_window(out, p.batch, p.m, matrix, kRows)), top, 0);
  rotations += open_window(rotations, p.batch, p.rotations, matrix).offset;
  float w[kRotatedRows];
  get_run<kRotatedRows, 2>(
      w, line_of(flipped(corner(open_window(v_buffer, p.batch, p.v, matrix), top, 0)), 0));

  NO_UNROLL
  for (int done = 0; done < end; done += int(kRotatedRuns) * kLanes) {
    float entries[kRotatedRuns][kRotatedRows];
    float4 fours[kRotatedRuns];
    int cols[kRotatedRuns];
    UNROLL
    for (int run = 0; run < kRotatedRuns; ++run) {
      const int place = done + run * kLanes + lane;
      cols[run] = p.v.rows > 0 || place >= end ? place : end - 1 - place;
      fours[run] = reinterpret_cast<const device float4*>(rotations)[min(cols[run], n - 1)];
      get_run<kRotatedRows, 2>(entries[run], line_of(flipped(as_lower(l)), cols[run]));
    }
    UNROLL
    for (int run = 0; run < kRotatedRuns; ++run) {
      const float4 r = fours[run];
      UNROLL
      for (int i = 0; i < kRotatedRows; ++i) {
        const Sums sums = scan(entries[run][i] * r.x, lane);
        const float rotated = fma(r.y, entries[run][i], r.z * (w[i] - sums.before));
        w[i] -= sums.all;
        put(out, line_of(m, i), cols[run], cols[run] == top + i ? r.w : rotated);
      }
    }
  }
}

}  // namespace chol

KERNEL(rotate_rows, kSmallThreads, 0);
