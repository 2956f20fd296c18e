// G = weight (alpha alpha^T - (L L^T)^-1) / 2, for n <= 64: a normal log-density's gradient in its
// covariance. A zero weight gives zeros, whatever L and alpha hold.
//
// A threadgroup owns one matrix, and thread j solves L L^T x = e_j for the rows from j down, four
// at a time. One tile holds L^T above its diagonal, which is only read, and those columns on and
// below.
//
// Budget: 18 KB of threadgroup memory.

#include "common/block.h"
#include "common/grid.h"
#include "common/verdict.h"

namespace chol {

enum : int {
  kDensityThreads = kTile,
  kDensityRun = 4,  // rows that are solved together, so that one load of L serves them all
};

struct DensityGradientArguments {
  Batch batch;
  View l;
  View alpha;   // one column
  View weight;  // one entry
  View g;
};

constant constexpr int kDensityStride = kDensityThreads + kDensityRun;  // keeps runs aligned

// The tile, the reciprocals of L's diagonal, and alpha.
constant constexpr int kDensityFloats = kTile * kDensityStride + 2 * kTile;

// Up to a whole run, L continues as the identity.
METAL_FUNC void load_transposed_factor(Window l, int order, threadgroup float* tile,
                                       threadgroup float* reciprocals, int j) {
  NO_UNROLL
  for (int top = j / kDensityRun * kDensityRun; top < order; top += kDensityRun) {
    float values[kDensityRun];
    get_run<kDensityRun, 2>(values, line_of(flipped(corner(l, top, j)), 0));
    write_row<kDensityRun>(tile + j * kDensityStride + top, values);
  }
  if (j < order) reciprocals[j] = reciprocal_of(tile[j * kDensityStride + j], j >= l.rows);
}

// Column j of L^-1. A simdgroup's columns are all zero above row `first`.
METAL_FUNC void solve_down(threadgroup float* tile, const threadgroup float* reciprocals, int first,
                           int order, int j) {
  NO_UNROLL
  for (int top = first; top < order; top += kDensityRun) {
    float x[kDensityRun];
    UNROLL
    for (int r = 0; r < kDensityRun; ++r) x[r] = top + r == j ? 1.0f : 0.0f;
    NO_UNROLL
    for (int left = first; left < top; left += kDensityRun) {
      UNROLL
      for (int c = 0; c < kDensityRun; ++c) {
        const threadgroup float* row = tile + (left + c) * kDensityStride;
        const float known = left + c >= j ? row[j] : 0.0f;
        float factors[kDensityRun];
        read_row<kDensityRun>(factors, row + top);
        UNROLL
        for (int r = 0; r < kDensityRun; ++r) x[r] = fma(-factors[r], known, x[r]);
      }
    }
    UNROLL
    for (int c = 0; c < kDensityRun; ++c) {
      threadgroup float* row = tile + (top + c) * kDensityStride;
      x[c] *= reciprocals[top + c];
      UNROLL
      for (int r = 0; r < kDensityRun; ++r) {
        if (r > c) x[r] = fma(-row[top + r], x[c], x[r]);
      }
      if (top + c >= j) row[j] = x[c];
    }
  }
}

// L^-T times that column. Rows above j come out as rubbish, which no later row needs.
METAL_FUNC void solve_up(threadgroup float* tile, const threadgroup float* reciprocals, int first,
                         int order, int j) {
  NO_UNROLL
  for (int top = order - kDensityRun; top >= first; top -= kDensityRun) {
    threadgroup float* rows = tile + top * kDensityStride;
    float x[kDensityRun];
    UNROLL
    for (int r = 0; r < kDensityRun; ++r) x[r] = rows[r * kDensityStride + j];
    NO_UNROLL
    for (int left = top + kDensityRun; left < order; left += kDensityRun) {
      float known[kDensityRun];
      UNROLL
      for (int c = 0; c < kDensityRun; ++c) known[c] = tile[(left + c) * kDensityStride + j];
      UNROLL
      for (int r = 0; r < kDensityRun; ++r) {
        float factors[kDensityRun];
        read_row<kDensityRun>(factors, rows + r * kDensityStride + left);
        UNROLL
        for (int c = 0; c < kDensityRun; ++c) x[r] = fma(-factors[c], known[c], x[r]);
      }
    }
    UNROLL
    for (int r = kDensityRun - 1; r >= 0; --r) {
      threadgroup float* row = rows + r * kDensityStride;
      UNROLL
      for (int c = 0; c < kDensityRun; ++c) {
        if (c > r) x[r] = fma(-row[top + c], x[c], x[r]);
      }
      x[r] *= reciprocals[top + r];
      if (top + r >= j) row[j] = x[r];
    }
  }
}

METAL_FUNC void density_gradient(const device float* l, const device float* alpha,
                                 const device float* weight, device float* g,
                                 const constant DensityGradientArguments& p, uint3 group,
                                 threadgroup float* tile, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const int first = simdgroup * kLanes;
  const int j = first + lane;
  const int order = ceil_div(p.l.rows, kDensityRun) * kDensityRun;
  threadgroup float* reciprocals = tile + kTile * kDensityStride;
  threadgroup float* alphas = reciprocals + kTile;

  const float scale = 0.5f * get(line_of(open_window(weight, p.batch, p.weight, matrix), 0), 0);
  const float mine = get(line_of(open_window(alpha, p.batch, p.alpha, matrix), j), 0);
  alphas[j] = mine;
  load_transposed_factor(open_window(l, p.batch, p.l, matrix), order, tile, reciprocals, j);
  threadgroup_barrier(mem_flags::mem_threadgroup);

  if (j < order) {
    solve_down(tile, reciprocals, first, order, j);
    solve_up(tile, reciprocals, first, order, j);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  if (j >= p.g.cols) return;
  const Line column = line_of(flipped(open_window(g, p.batch, p.g, matrix)), j);
  device float* at = g + column.offset;
  NO_UNROLL
  for (int i = 0; i < p.g.rows; ++i, at += column.stride) {
    const float difference = fma(alphas[i], mine, -tile[max(i, j) * kDensityStride + min(i, j)]);
    *at = scale == 0.0f ? 0.0f : scale * difference;
  }
}

}  // namespace chol

KERNEL(density_gradient, kDensityThreads, kDensityFloats);
