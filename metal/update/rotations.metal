// The plane rotations of M M^T = L L^T + sign v v^T, all at once, from p = L^-1 v (Gill, Golub,
// Murray and Saunders, 1974).
//
// An update takes the columns from left to right, and starts with t = 1. A downdate takes them from
// right to left, and starts with t = 1 - |p|^2. So t only grows, and no sum cancels. Column j has
//   t' = t + p(j)^2,   cosine = sqrt(t / t'),   weight = p(j) / sqrt(t t').
//
// A thread owns a column. Each threadgroup adds up all of p for itself. Where p is not to be
// trusted, the first column's results are NaN, and reflections then do the work.
//
// Budget: 1 KB of threadgroup memory.

#include "common/block.h"
#include "common/verdict.h"
#include "update/scan.h"

namespace chol {

struct RotationsArguments {
  Batch batch;
  View l;
  View p;
  View rotations;  // row-major: p(j), the cosine and the weight with L(j, j)'s sign, and M(j, j)
  float sign;
};

// Rounding errors grow with the logarithm of t's range. A downdate that ends closer than this to a
// singular matrix may fail, which is for reflections to say.
constant constexpr float kMostGrowth = 1.09951163e12f;  // 2^40
constant constexpr float kLeastStart = 1.52587891e-5f;  // 2^-16

METAL_FUNC void rotations(const device float* l_buffer, const device float* p_buffer,
                          device float* out, const constant RotationsArguments& a, uint3 group,
                          threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(a.batch, group);
  if (matrix >= a.batch.count) return;
  const Window l = as_full(open_window(l_buffer, a.batch, a.l, matrix));
  const Window p = as_full(open_window(p_buffer, a.batch, a.p, matrix));
  const int index = simdgroup * kLanes + lane;
  const int left = int(group.x) * kTileThreads;
  const bool is_update = a.sign > 0.0f;

  float all = 0.0f;
  float earlier = 0.0f;
  NO_UNROLL
  for (int top = 0; top < p.rows; top += kThin * kTileThreads) {
    float squares[kThin];
    UNROLL
    for (int i = 0; i < kThin; ++i) {
      const int row = min(top + i * kTileThreads + index, p.rows - 1);
      const float entry = p.base[p.offset + row];
      // An infinite diagonal entry leaves no trace in p.
      const int checked = left == 0 ? row : 0;
      squares[i] =
          entry * entry + 0.0f * l.base[l.offset + checked * (l.row_stride + l.col_stride)];
    }
    float sums[2] = {};
    UNROLL
    for (int i = 0; i < kThin; ++i) {
      const int first = top + i * kTileThreads;
      const float square = first + index < p.rows ? squares[i] : 0.0f;
      sums[0] += square;
      sums[1] += (is_update ? first < left : first > left) ? square : 0.0f;
    }
    all += sums[0];
    earlier += sums[1];
  }

  const int col = left + (is_update ? index : kTileThreads - 1 - index);
  const float entry = get(line_of(p, col), 0);
  const Sums own = scan(entry * entry, lane);
  const float shared[4] = {simd_sum(all), simd_sum(earlier), own.all, 0.0f};
  if (lane == 0) write_row<4>(stage + 4 * simdgroup, shared);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  all = 0.0f;
  earlier = own.before;
  UNROLL
  for (int i = 0; i < kTileSimdgroups; ++i) {
    float theirs[4];
    read_row<4>(theirs, stage + 4 * i);
    all += theirs[0];
    earlier += theirs[1] + (i < simdgroup ? theirs[2] : 0.0f);
  }
  if (col >= p.rows) return;

  const bool is_trusted = is_update ? all <= kMostGrowth : 1.0f - all >= kLeastStart;
  const float t = is_trusted ? (is_update ? 1.0f : 1.0f - all) + earlier : NAN;
  const float next = t + entry * entry;
  const float root = precise::sqrt(t * next);
  // The root of a float just under 1 always rounds down, which a long run of updates would add up.
  // So a cosine near 1 comes from its distance to 1.
  const float cosine = next < 2.0f * t ? 1.0f - entry * entry / (next + root) : root / next;
  const float diagonal = get(line_of(l, col), col);
  const float turn = diagonal < 0.0f ? -1.0f : 1.0f;
  const Window result = open_window(out, a.batch, a.rotations, matrix);
  *reinterpret_cast<device float4*>(out + result.offset + 4L * col) =
      float4(entry, turn * cosine, turn * entry / root,
             turn * (is_update ? diagonal / cosine : diagonal * cosine));
}

}  // namespace chol

KERNEL(rotations, kTileThreads, 4 * kTileSimdgroups);
