// M M^T = L L^T + sign V V^T for n <= 128: the whole update, with `width` threads per matrix.
//
// A thread has a row. The first chunk of V takes L to M, and each later one updates M in place.
//
// Budget: 12 KB of threadgroup memory.

#include "common/barrier.h"
#include "update/panel.h"
#include "update/reflector.h"

namespace chol {

struct UpdateSmallArguments {
  Batch batch;
  View l;  // may be M, or empty for zero
  View v;
  View m;
  float sign;
  int chunk;  // kNarrowChunk or kWideChunk
  int width;  // a power of two from 4 to kUpdateRows
};

// A panel's blocks, and then two reflectors for each block. Narrower panels take less in all.
constant constexpr int kUpdateSmallFloats =
    kUpdateRows * (kPanel + kPadding + 1) +
    kUpdateRows / kPanel * 2 * (kWideChunk + kReflectorScalars);

// Takes one chunk, of which `v` is this thread's row, into the factor. Returns whether that failed.
template <int N, int K>
METAL_FUNC bool reflect_chunk(thread float* v, Window l, device float* out, Window m,
                              const constant UpdateSmallArguments& p, threadgroup float* stage,
                              int row, int index) {
  constexpr int kFloats = reflector_floats(K);
  const int n = p.m.rows;
  const Band from = lower_band_of<N>(l, row);
  const Band to = band_of<N>(m, row);
  threadgroup float* block = panel_block<N>(stage, index);
  threadgroup float* mine = block + (row & (N - 1)) * (N + kPadding);
  // Two reflectors take turns, so one barrier lies between a column and the next.
  threadgroup float* pair = panel_block<N>(stage, kUpdateRows) + (index - row) / N * 2 * kFloats;

  NO_UNROLL
  for (int left = 0; left < n; left += N) {
    float values[N];
    load_device_panel<N>(values, l.base, from, left);
    store_threadgroup_panel<N>(block, values, from);
    simdgroup_barrier(mem_flags::mem_threadgroup);
    const int right = min(left + N, n);
    NO_UNROLL
    for (int j = left; j < right; ++j) {
      threadgroup float* reflector = pair + (j & 1) * kFloats;
      const float entry = mine[j - left];
      float result = 0.0f;
      if (row == j) {
        make_reflector<K>(v, entry, p.sign);
        write_row<kFloats>(reflector, v);
        result = v[padded(K) + kRoot];
      }
      barrier_across(p.width, mem_flags::mem_threadgroup);
      if (row > j) result = reflect_row_by_shared<K>(v, entry, reflector, p.sign);
      mine[j - left] = result;
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
    store_device_panel<N>(out, to, left, block);
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }
  const bool failed = isnan(pair[((n - 1) & 1) * kFloats + padded(K) + kCosine]);
  barrier_across(p.width, mem_flags::mem_device);
  return failed;
}

// Panels have N columns, and chunks K.
template <int N, int K>
METAL_FUNC void update_small(const device float* l_buffer, const device float* v_buffer,
                             device float* out, const constant UpdateSmallArguments& p, uint3 group,
                             threadgroup float* stage, int index) {
  const int width = N < kPanel ? N : p.width;
  const long matrix = batch_index(p.batch, group) * (kUpdateRows / width) + index / width;
  Window l = open_input(l_buffer, out, p.batch, p.l, matrix);
  const Window v = as_full(open_window(v_buffer, p.batch, p.v, matrix));
  const Window m = open_window(out, p.batch, p.m, matrix);
  const int row = index & (width - 1);
  const int columns = max(v.cols, 1);  // even a V without any makes a copy
  bool failed = false;
  NO_UNROLL
  for (int left = 0; left < columns; left += K) {
    float mine[reflector_floats(K)];
    get_run<K, 2>(mine, line_of(corner(v, 0, left), row));
    failed = reflect_chunk<N, K>(mine, l, out, m, p, stage, row, index);
    l = m;
  }
  if (failed) spoil_row(out, m, row, 0);
}

}  // namespace chol

KERNEL(update_small<{4, 8, 16}, {4, 16}>, kUpdateRows, kUpdateSmallFloats);
