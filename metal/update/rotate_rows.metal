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
  kRotatedRows = 2,  // they share each load of a rotation
  kRotatedRuns = 6,  // of 32 columns, which are loaded before any is waited for
};

struct RotateRowsArguments {
  Batch batch;
  View l;  // may be M
  View v;  // empty in a downdate
  View rotations;
  View m;  // row-major
};

// In place of an entry that is not there, a lane loads another of its row, so no load has a branch.
// The barriers keep those loads apart from other lanes' stores, where L is M.
template <Layout Of>
METAL_FUNC void rotate_rows(const device float* l_buffer, const device float* v_buffer,
                            const device float* rotations, device float* out,
                            const constant RotateRowsArguments& p, uint3 group, int simdgroup,
                            int lane) {
  const long matrix = batch_index(p.batch, group);
  const int n = p.m.rows;
  // The longest rows come first.
  const int band = ceil_div(n, kRotatedRows) - 1 - (int(group.x) * kTileSimdgroups + simdgroup);
  if (matrix >= p.batch.count || band < 0) return;
  const int top = band * kRotatedRows;
  const int end = min((top | (kTile - 1)) + 1, n);
  const Window l = open_input(l_buffer, out, p.batch, p.l, matrix, Of);
  const Window m = open_window(out, p.batch, p.m, matrix, kRows);
  const Window v = open_window(v_buffer, p.batch, p.v, matrix);
  const device float4* fours = reinterpret_cast<const device float4*>(
      rotations + open_window(rotations, p.batch, p.rotations, matrix).offset);
  const int step = v.rows > 0 ? kLanes : -kLanes;

  const device float* from[kRotatedRows];
  device float* to[kRotatedRows];
  int rows[kRotatedRows];
  float w[kRotatedRows];
  UNROLL
  for (int i = 0; i < kRotatedRows; ++i) {
    rows[i] = min(top + i, n - 1);
    from[i] = l.base + line_of(l, rows[i]).offset;
    to[i] = out + line_of(m, rows[i]).offset;
    w[i] = get(line_of(v, rows[i]), 0);
  }

  // As an unsigned number, a column before the first is past the last.
  uint first = uint(step > 0 ? lane : end - 1 - lane);
  NO_UNROLL
  for (int done = 0; done < end; done += int(kRotatedRuns) * kLanes) {
    float entries[kRotatedRuns][kRotatedRows];
    float4 own[kRotatedRuns];
    UNROLL
    for (int run = 0; run < kRotatedRuns; ++run) {
      const uint col = first + uint(run * step);
      own[run] = fours[min(col, uint(end - 1))];
      UNROLL
      for (int i = 0; i < kRotatedRows; ++i) {
        entries[run][i] = from[i][min(col, uint(rows[i])) * l.col_stride];
      }
    }
    simdgroup_barrier(mem_flags::mem_device);
    UNROLL
    for (int run = 0; run < kRotatedRuns; ++run) {
      const uint col = first + uint(run * step);
      const float4 r = own[run];
      UNROLL
      for (int i = 0; i < kRotatedRows; ++i) {
        const float entry = col <= uint(rows[i]) ? entries[run][i] : 0.0f;
        const Sums sums = scan(entry * r.x, lane);
        const float rotated = fma(r.y, entry, r.z * (w[i] - sums.before));
        w[i] -= sums.all;
        const float result = col < uint(rows[i]) ? rotated : col == uint(rows[i]) ? r.w : 0.0f;
        if (col < uint(end) && top + i < n) to[i][col] = result;
      }
    }
    simdgroup_barrier(mem_flags::mem_device);
    first += uint(kRotatedRuns * step);
  }
}

}  // namespace chol

KERNEL(rotate_rows<{kRows, kStrided}>, kTileThreads, 0);
