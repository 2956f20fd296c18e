// The lower triangle of C = S + sign D diag(w) D^T, where D is X less a center in each column, and
// has at most Width rows. Or the same in partial sums, each over `depth` columns.
//
// A simdgroup owns one sum, as 8 x 8 fragments. It loads D once, as the left operand, and turns
// that into the right one in threadgroup memory. Neighbouring simdgroups take the same columns for
// neighbouring matrices, so an X that the batch shares is mostly found in the cache.
//
// Budget: 3 KB of threadgroup memory.

#include "common/grid.h"
#include "common/steel.h"
#include "product/entry.h"

namespace chol {

// With more, the sums would not fit an M1's registers.
enum : int { kMostGramRows = 48 };

struct GramArguments {
  Batch batch;   // with under 2^31 sums in all
  View x;        // it spans under 2^31 entries within one sum
  View weights;  // one row, or empty
  View center;   // one column, or empty
  View s;
  View c;  // each partial sum lies below the last
  float sign;
  bool mirrored;  // or else zeros go above the diagonal
  int depth;
};

// The fragments of a narrow X are few, so it takes several slices at a time to keep loads in
// flight.
METAL_FUNC constexpr int slices_for(int width) {
  return width <= 8 ? 4 : width <= 16 ? 2 : 1;
}

constant constexpr int kGramFloats = int(kSmallSimdgroups) * kMostGramRows * kSlice;

using Fragment = mlx::steel::BaseMMAFrag<float, 8, 8>;

METAL_FUNC Fragment::frag_type fragment_of(float first, float second) {
  Fragment::frag_type pair;
  pair[0] = first;
  pair[1] = second;
  return pair;
}

// Where a staged fragment has its row k. This order spreads both writes and reads over the banks.
METAL_FUNC int staged_row(int k) {
  return (k ^ k >> 2) * kSlice;
}

template <int Width>
METAL_FUNC void gram(const device float* x_in, const device float* weights_in,
                     const device float* center_in, const device float* s_in, device float* out,
                     const constant GramArguments& p, uint3 group, threadgroup float* stage,
                     int simdgroup, int lane) {
  constexpr int kCount = Width / kSlice;
  constexpr int kSlices = slices_for(Width);
  constexpr int kArea = kSlice * kSlice;
  const uint index = group.x * kSmallSimdgroups + uint(simdgroup);
  const int split = int(index / uint(p.batch.count));
  const uint matrix = index - uint(split) * uint(p.batch.count);
  if (split >= ceil_div(p.x.cols, p.depth)) return;
  stage += simdgroup * kSlices * kCount * kArea;
  const short2 own = Fragment::get_coord(ushort(lane));  // a lane has columns x and x + 1 of row y

  const Window x = corner(open_window(x_in, p.batch, p.x, matrix), 0, split * p.depth);
  const Window w = corner(open_window(weights_in, p.batch, p.weights, matrix), 0, split * p.depth);
  const Line center = line_of(flipped(open_window(center_in, p.batch, p.center, matrix)), 0);
  const device float* entries = x.base + x.offset;
  const int count = min(x.cols, p.depth);
  // The last row stands in for those beyond it, whose sums are never stored.
  int starts[kCount];
  float centers[kCount];
  UNROLL
  for (int i = 0; i < kCount; ++i) {
    starts[i] = min(i * kSlice + own.y, x.rows - 1) * int(x.row_stride);
    centers[i] = get(center, i * kSlice + own.y);
  }

  Fragment::frag_type sums[kCount][kCount];
  UNROLL
  for (int i = 0; i < kCount * kCount; ++i) sums[i / kCount][i % kCount] = fragment_of(0.0f, 0.0f);
  NO_UNROLL
  for (int done = 0; done < count; done += kSlices * kSlice) {
    const int first = done + own.x;
    float values[2 * kSlices][kCount];
    float weights[2 * kSlices];
    UNROLL
    for (int t = 0; t < 2 * kSlices; ++t) {
      const int col = min(first + run_column<kSlice>(t), count - 1);
      weights[t] = p.weights.rows > 0 ? w.base[w.offset + col * w.col_stride] : 1.0f;
      UNROLL
      for (int i = 0; i < kCount; ++i) values[t][i] = entries[col * int(x.col_stride) + starts[i]];
    }
    UNROLL
    for (int t = 0; t < 2 * kSlices; ++t) {
      const bool exists = first + run_column<kSlice>(t) < count;
      threadgroup float* to = stage + t / 2 * kCount * kArea + staged_row(own.x + t % 2) + own.y;
      UNROLL
      for (int i = 0; i < kCount; ++i) {
        to[i * kArea] = exists ? values[t][i] - centers[i] : 0.0f;
        values[t][i] = exists ? (values[t][i] - centers[i]) * weights[t] : 0.0f;
      }
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
    UNROLL
    for (int each = 0; each < kSlices * kCount; ++each) {
      const int t = each / kCount * 2, j = each % kCount;
      const float2 pair = *reinterpret_cast<const threadgroup float2*>(stage + each * kArea +
                                                                       staged_row(own.y) + own.x);
      Fragment::frag_type right = fragment_of(pair.x, pair.y);
      UNROLL
      for (int i = 0; i < kCount; ++i) {
        Fragment::frag_type left = fragment_of(values[t][i], values[t + 1][i]);
        if (i >= j) Fragment::mma(sums[i][j], left, right, sums[i][j]);
      }
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }

  // A row of fragments at a time passes through threadgroup memory, so that a loop can store it.
  Window c = open_window(out, p.batch, p.c, matrix);
  c.offset += long(split) * c.rows * c.row_stride;
  const Window s = open_input(s_in, out, p.batch, p.s, matrix);
  NO_UNROLL
  for (int top = 0; top < c.rows; top += kSlice) {
    UNROLL
    for (int i = 0; i < kCount * kCount; ++i) {
      if (i % kCount > i / kCount || i / kCount * kSlice != top) continue;
      const Fragment::frag_type sum = sums[i / kCount][i % kCount];
      *reinterpret_cast<threadgroup float2*>(stage + i % kCount * kArea + own.y * kSlice + own.x) =
          float2(sum[0], sum[1]);
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
    NO_UNROLL
    for (int at = lane; at < (top + kSlice) * kSlice; at += kLanes) {
      const int row = top + at / kSlice % kSlice, col = at / kArea * kSlice + at % kSlice;
      if (row >= c.rows || col > row) continue;
      finish_entry(out, corner(c, row, col), corner(s, row, col), p.sign * stage[at], p.mirrored);
      if (!p.mirrored && col < row) put(out, line_of(c, col), row, 0.0f);
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }
}

}  // namespace chol

// The widest come first, since a dispatch takes the first variant whose bits its width has.
KERNEL(gram<{48, 40, 32, 24, 16, 8}>, kSmallThreads, kGramFloats);
