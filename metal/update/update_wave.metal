// One wave of M M^T = L L^T + sign V V^T, on tiles of 128 x 128.
//
// A chunk of V passes through the factor in steps. In step s, the reflectors that step s - 1 made
// are applied to the tiles (i, s - 1) for all i >= s, and then those of tile (s, s) are made. Chunk
// c takes step s in wave c + s. So it follows one step behind chunk c - 1, on other tiles, and the
// chunks share the time that their serial parts take.
//
// A threadgroup owns 128 rows of one chunk, and each of its threads one row. Between waves `work`
// holds what is left of that row of V or, once it is made, the row's reflector. The first chunk
// reads L and later ones M. A chunk's first step reads V.
//
// Budget: 13 KB of threadgroup memory.

#include "common/lanes.h"
#include "update/panel.h"
#include "update/reflector.h"

namespace chol {

struct UpdateWaveArguments {
  Batch batch;
  View l;  // may be M, or empty for zero
  View v;
  View verdict;  // if this one entry is not NaN, M is already done; or else empty
  View m;
  View work;  // row-major, with a reflector's floats for each row and chunk
  float sign;
  int chunk;  // K, its columns
  int wave;
  int first_chunk;  // of those under way
  int chunks;       // under way
};

// Makes the reflectors of a panel's first `count` columns, in the simdgroup that has their rows
// from lane `first` on, and applies them there. Every lane makes each reflector from broadcasts, so
// no barrier lies between one column and the next.
template <int K>
METAL_FUNC void make_panel(thread float* v, threadgroup float* mine, threadgroup float* reflectors,
                           int first, int count, float sign, int lane) {
  constexpr int kFloats = reflector_floats(K);
  float next = mine[0];
  NO_UNROLL
  for (int j = 0; j < count; ++j) {
    const int owner = first + j;
    const float entry = next;
    next = mine[(j + 1) & (kPanel - 1)];
    float s[kFloats] = {};
    UNROLL
    for (int i = 0; i < K; ++i) s[i] = simd_broadcast(v[i], ushort(owner));
    make_reflector<K>(s, simd_broadcast(entry, ushort(owner)), sign);
    const float result = reflect_row<K>(v, entry, s, sign);
    mine[j] = lane > owner ? result : lane == owner ? s[padded(K) + kRoot] : 0.0f;
    if (lane == 0) write_row<kFloats>(reflectors + j * kFloats, s);
  }
}

template <int K>
METAL_FUNC void reflect_panel(thread float* v, threadgroup float* mine,
                              const threadgroup float* reflectors, float sign) {
  constexpr int kRun = 4 * kWideChunk / padded(K);  // the loop is as long for any chunk
  NO_UNROLL
  for (int first = 0; first < kPanel; first += kRun) {
    float entries[kRun];
    read_row<kRun>(entries, mine + first);
    UNROLL
    for (int j = 0; j < kRun; ++j) {
      const threadgroup float* reflector = reflectors + (first + j) * reflector_floats(K);
      entries[j] = reflect_row_by_shared<K>(v, entries[j], reflector, sign);
    }
    write_row<kRun>(mine + first, entries);
  }
}

// A panel's blocks, and then two panels' reflectors, which take turns.
constant constexpr int kUpdateWaveFloats =
    kUpdateRows * (kPanel + kPadding + 1) + 2 * kPanel * (kWideChunk + kReflectorScalars);

template <int K>
METAL_FUNC threadgroup float* reflectors_at(threadgroup float* stage, int col) {
  return panel_block<kPanel>(stage, kUpdateRows) + (col & kPanel) * reflector_floats(K);
}

// Takes the rows from `top` down through the tile before column `left` and, if `top` is `left`,
// through their diagonal tile. `work` starts at the chunk's floats for row 0. Each panel and its
// reflectors are loaded while the panel before is reflected.
template <int K>
METAL_FUNC void sweep_rows(thread float* v, Window l, device float* out, Window m,
                           device float* work, const constant UpdateWaveArguments& p, int top,
                           int left, threadgroup float* stage, int simdgroup, int lane) {
  constexpr int kFloats = reflector_floats(K);
  const int index = simdgroup * kLanes + lane;
  const int start = max(left - kUpdateRows, 0);
  const int end = top == left ? min(left + kUpdateRows, m.rows) : left;
  if (start == end) return;
  const Band from = lower_band_of<kPanel>(l, top + index);
  threadgroup float* block = panel_block<kPanel>(stage, index);
  threadgroup float* mine = block + (index & (kPanel - 1)) * (kPanel + kPadding);
  // A thread moves four floats of a panel's reflectors, if there are so many.
  const int shared_column = 4 * index / kFloats;
  const bool has_share = shared_column < kPanel;
  device float* share = work + (start + shared_column) * p.work.row_stride + 4 * index % kFloats;

  float ahead[kPanel];
  float four[4] = {};
  load_device_panel<kPanel>(ahead, l.base, from, start);
  if (has_share && start < left) load_fours<4>(four, share);
  NO_UNROLL
  for (int col = start; col < end; col += kPanel) {
    threadgroup float* reflectors = reflectors_at<K>(stage, col);
    device float* next_share = share + kPanel * p.work.row_stride;
    store_threadgroup_panel<kPanel>(block, ahead, from);
    if (has_share && col < left) write_row<4>(reflectors + 4 * index, four);
    if (col + kPanel < end) load_device_panel<kPanel>(ahead, l.base, from, col + kPanel);
    if (has_share && col + kPanel < left) load_fours<4>(four, next_share);
    simdgroup_barrier(mem_flags::mem_threadgroup);

    const int maker = col < left ? -1 : (col - left) / kLanes;
    if (simdgroup == maker) {
      const int count = min(end - col, int(kPanel));
      make_panel<K>(v, mine, reflectors, col & (kLanes - 1), count, p.sign, lane);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (simdgroup > maker && top + simdgroup * kLanes < m.rows) {
      reflect_panel<K>(v, mine, reflectors, p.sign);
    }
    if (has_share && col >= left && col + shared_column < end) {
      read_row<4>(four, reflectors + 4 * index);
      store_fours<4>(share, four);
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
    const Band to = band_of<kPanel>(m, top + simdgroup * kLanes + unhoisted(lane, col - start));
    store_device_panel<kPanel>(out, to, col, block);
    simdgroup_barrier(mem_flags::mem_threadgroup);
    share = next_share;
  }
}

template <int K>
METAL_FUNC void update_wave(const device float* l_buffer, const device float* v_buffer,
                            const device float* verdict, device float* out, device float* work,
                            const constant UpdateWaveArguments& p, uint3 group,
                            threadgroup float* stage, int simdgroup, int lane) {
  constexpr int kFloats = reflector_floats(K);
  // The threadgroups with a diagonal tile take the longest, so they come first.
  const long matrix = batch_index(p.batch, group);
  const int chunk = p.first_chunk + int(group.x) % p.chunks;
  const int left = (p.wave - chunk) * kUpdateRows;
  const int top = left + int(group.x) / p.chunks * kUpdateRows;
  const int n = p.m.rows;
  if (matrix >= p.batch.count || top >= n) return;
  if (p.verdict.rows > 0 &&
      !isnan(verdict[open_window(verdict, p.batch, p.verdict, matrix).offset]))
    return;

  const int row = top + simdgroup * kLanes + lane;
  const Window m = open_window(out, p.batch, p.m, matrix);
  Window l = m;
  if (chunk == 0) l = open_input(l_buffer, out, p.batch, p.l, matrix);
  work += open_window(work, p.batch, p.work, matrix).offset + chunk * kFloats;

  float v[padded(K)] = {};
  if (left == 0) {
    const Window given = open_window(v_buffer, p.batch, p.v, matrix);
    get_run<K, 2>(v, line_of(corner(given, 0, chunk * K), row));
  } else if (row < n) {
    load_fours<padded(K)>(v, work + row * p.work.row_stride);
  }
  sweep_rows<K>(v, l, out, m, work, p, top, left, stage, simdgroup, lane);
  if (top > left) {
    if (row < n) store_fours<padded(K)>(work + row * p.work.row_stride, v);
  } else if (top + kUpdateRows >= n) {
    // The last tile knows of any failure, and `fixup` spreads it from here.
    threadgroup_barrier(mem_flags::mem_device);
    const threadgroup float* last = reflectors_at<K>(stage, n - 1) + (n - 1) % kPanel * kFloats;
    if (isnan(last[padded(K) + kCosine])) spoil_row(out, m, row, top);
  }
}

}  // namespace chol

KERNEL(update_wave<{1, 4, 8, 16}>, kUpdateRows, kUpdateWaveFloats);
