// N x N blocks on their way between device memory and threadgroup memory.
//
// N lanes move a block together, and `index` is a lane's place among them. They walk device memory
// side by side along whichever axis is the denser. A whole block moves four floats at a time, with
// whatever lies above the diagonal. Any other moves entry by entry, with a mask.
#pragma once

#include "common/window.h"

namespace chol {

// Four floats after each row keep float4 accesses aligned and spread the rows over the banks.
constant constexpr int kPadding = 4;
constant constexpr int kPitch = kBlock + kPadding;
constant constexpr int kBlockFloats = kBlock * kPitch;

template <int N>
METAL_FUNC void read_row(thread float* values, const threadgroup float* row) {
  UNROLL
  for (int j = 0; j < N; j += 4) {
    spread(values + j, *reinterpret_cast<const threadgroup float4*>(row + j));
  }
}

template <int N>
METAL_FUNC void write_row(threadgroup float* row, const thread float* values) {
  UNROLL
  for (int j = 0; j < N; j += 4) {
    *reinterpret_cast<threadgroup float4*>(row + j) = four_of(values + j);
  }
}

// Where a lane's first four is, in a whole block as it is stored. It has one in every fourth row.
template <int N>
METAL_FUNC Place first_four(int index) {
  return Place{int(uint(index) / (N / 4)), int(uint(index) % (N / 4)) * 4};
}

// A lane loads Run entries before it waits for any, and `lines` in all. Those that the window lacks
// become zero. A barrier must come before the block is read.
template <int N, int Run = N, bool Shortcut = false>
METAL_FUNC void load_block(threadgroup float* block, Window w, int index, int lines = N) {
  const int pitch = N + kPadding;
  const bool by_columns = column_major(w);
  Place at = {0, index};
  if (is_whole(w.layout)) at = first_four<N>(index);
  block += by_columns ? at.col * pitch + at.row : at.row * pitch + at.col;
  if (by_columns) w = flipped(w);
  w = corner(w, at.row, at.col);
  NO_UNROLL
  for (int top = 0; top < lines; top += Run, w = corner(w, Run, 0)) {
    float values[Run];
    if (is_whole(w.layout)) {
      Window fours = w;
      UNROLL
      for (int j = 0; j < Run; j += 4, fours = corner(fours, 4, 0)) {
        // In place of a four beyond the triangle, the diagonal's is read again, from the cache.
        const int away = fours.diagonal & -4;
        load_four(values + j, corner(fours, 0,
                                     !w.above   ? min(away, 0)
                                     : !w.below ? max(away, 0)
                                                : 0));
      }
    } else {
      get_run<Run, 2, Shortcut>(values, line_of(flipped(w), 0));
    }
    threadgroup float* to = block + (by_columns ? top : top * pitch);
    UNROLL
    for (int j = 0; j < Run; j += 4) {
      if (by_columns != is_whole(w.layout)) {
        write_row<4>(to + (by_columns ? j : j * pitch), values + j);
        continue;
      }
      UNROLL
      for (int e = 0; e < 4; ++e) to[e * pitch + (by_columns ? j : j * pitch)] = values[j + e];
    }
  }
}

// A lane's part of a block of a row-major result.
template <int N>
METAL_FUNC void store_share(device float* out, Window w, const thread float* values, int index) {
  if (!is_whole(w.layout)) return put_run<N, 2>(out, line_of(flipped(w), index), values);
  const Place at = first_four<N>(index);
  w = corner(w, at.row, at.col);
  device float4* fours = reinterpret_cast<device float4*>(out + w.offset);
  UNROLL
  for (int j = 0; j < N; j += 4, fours += w.row_stride) {
    float four[4];
    UNROLL
    for (int e = 0; e < 4; ++e) four[e] = holds(line_of(w, j), e) ? values[j + e] : 0.0f;
    *fours = four_of(four);
  }
}

template <int N>
METAL_FUNC void store_block(device float* out, Window w, const threadgroup float* block,
                            int index) {
  const int pitch = N + kPadding;
  const Place at = first_four<N>(index);
  float values[N];
  if (is_whole(w.layout)) {
    const threadgroup float* first = block + (at.row * pitch + at.col);
    UNROLL
    for (int j = 0; j < N; j += 4) read_row<4>(values + j, first + j * pitch);
  } else {
    UNROLL
    for (int j = 0; j < N; ++j) values[j] = (block + index)[j * pitch];
  }
  store_share<N>(out, w, values, index);
}

template <int N>
METAL_FUNC void fill_block(device float* out, Window w, float value, int index) {
  float values[N];
  UNROLL
  for (int j = 0; j < N; ++j) values[j] = value;
  store_share<N>(out, w, values, index);
}

// For a block that may have only a few columns: then only those move.
constant constexpr int kThin = 8;

template <int Run = kBlock, bool Shortcut = false>
METAL_FUNC void load_ragged_block(threadgroup float* block, Window w, int lane) {
  if (is_whole(w.layout) || w.cols > kThin)
    return load_block<kBlock, Run, Shortcut>(block, w, lane);
  // Neighbouring lanes take neighbouring columns, so that a row is one read from memory.
  const Place at = {lane & -kThin, lane & (kThin - 1)};
  float values[kBlock] = {};
  get_run<kThin, 2>(values, line_of(flipped(corner(w, at.row, 0)), at.col));
  write_row<kBlock - kThin>(block + lane * kPitch + kThin, values + kThin);
  UNROLL
  for (int j = 0; j < kThin; ++j) block[(at.row + j) * kPitch + at.col] = values[j];
}

METAL_FUNC void store_ragged_block(device float* out, Window w, const threadgroup float* block,
                                   int lane) {
  if (is_whole(w.layout) || w.cols > kThin) return store_block<kBlock>(out, w, block, lane);
  // Neighbouring lanes take neighbouring columns, so that a row is one write to memory.
  const int shift = int(w.cols > 1) + int(w.cols > 2) + int(w.cols > 4);
  const int col = lane & ((1 << shift) - 1);
  NO_UNROLL
  for (int row = lane >> shift; row < min(w.rows, int(kBlock)); row += kLanes >> shift) {
    put(out, line_of(w, row), col, block[row * kPitch + col]);
  }
}

}  // namespace chol
