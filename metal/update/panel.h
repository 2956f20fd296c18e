// A factor on its way through threadgroup memory, a panel of N columns at a time.
//
// Each N threads move a band of N rows, one block for each panel, and then work on a row each. They
// walk device memory side by side along whichever axis is the denser. Blocks on the diagonal move
// whole, with whatever lies above it, so only the matrix's edge needs masks.
#pragma once

#include "common/block.h"

namespace chol {

// N floats between two blocks keep their columns in different banks. `index` is a thread's place in
// the threadgroup.
template <int N>
METAL_FUNC threadgroup float* panel_block(threadgroup float* stage, int index) {
  return stage + index / N * (N * (N + kPadding) + N);
}

template <int Count>
METAL_FUNC void load_fours(thread float* values, const device float* from) {
  UNROLL
  for (int j = 0; j < Count; j += 4) {
    spread(values + j, *reinterpret_cast<const device float4*>(from + j));
  }
}

template <int Count>
METAL_FUNC void store_fours(device float* to, const thread float* values) {
  UNROLL
  for (int j = 0; j < Count; j += 4) {
    *reinterpret_cast<device float4*>(to + j) = four_of(values + j);
  }
}

// What a thread moves of each block.
enum Share : int {
  kFoursShare,  // four neighbours in every fourth row, if the band is whole, row-major and aligned
  kColumnShare,
  kRowShare,
};

struct Band {
  Share share;
  long offset;
  long stride;  // between the thread's entries, or fours, in a block
  long col_stride;
  int place;  // of its first entry in a block in threadgroup memory
  int rows;
  int end;  // the thread has nothing in panels that start here or later
};

// For the thread that works on this row.
template <int N>
METAL_FUNC Band band_of(Window w, int row) {
  const int index = row & (N - 1);
  const int rows = w.rows - (row - index);
  const bool is_aligned =
      w.is_aligned && w.col_stride == 1 && ((w.offset | w.row_stride | w.cols) & 3) == 0;
  const Share share = is_aligned && rows >= N ? kFoursShare
                      : column_major(w)       ? kRowShare
                                              : kColumnShare;
  const int i = share == kFoursShare ? index / (N / 4) : share == kRowShare ? index : 0;
  const int j = share == kFoursShare ? index % (N / 4) * 4 : share == kRowShare ? 0 : index;
  return Band{share,
              w.offset + (row - index + i) * w.row_stride + j * w.col_stride,
              share == kFoursShare ? 4 * w.row_stride
              : share == kRowShare ? w.col_stride
                                   : w.row_stride,
              w.col_stride,
              i * (N + kPadding) + j,
              rows,
              i < rows ? w.cols - j : 0};
}

// The same, without the blocks above the diagonal.
template <int N>
METAL_FUNC Band lower_band_of(Window w, int row) {
  w.cols = min(w.cols, (row | (N - 1)) + 1);
  return band_of<N>(w, row);
}

// Entries that the band lacks become zero.
template <int N>
METAL_FUNC void load_device_panel(thread float* values, const device float* buffer, Band band,
                                  int left) {
  const device float* at = buffer + band.offset + left * band.col_stride;
  const int count = band.share == kRowShare ? band.end - left : band.rows;
  UNROLL
  for (int j = 0; j < N; ++j) values[j] = 0.0f;
  if (left >= band.end) return;
  if (band.share == kFoursShare) {
    UNROLL
    for (int j = 0; j < N; j += 4, at += band.stride) load_fours<4>(values + j, at);
  } else if (count >= N) {
    UNROLL
    for (int j = 0; j < N; ++j, at += band.stride) values[j] = *at;
  } else {
    UNROLL
    for (int j = 0; j < N - 1; ++j, at += band.stride) values[j] = j < count ? *at : 0.0f;
  }
}

template <int N>
METAL_FUNC void store_threadgroup_panel(threadgroup float* block, const thread float* values,
                                        Band band) {
  threadgroup float* at = block + band.place;
  if (band.share == kColumnShare) {
    UNROLL
    for (int j = 0; j < N; ++j) at[j * (N + kPadding)] = values[j];
  } else {
    threadgroup float4* fours = reinterpret_cast<threadgroup float4*>(at);
    const int gap = band.share == kFoursShare ? N + kPadding : 1;
    UNROLL
    for (int j = 0; j < N; j += 4) fours[j / 4 * gap] = four_of(values + j);
  }
}

// For a band that is row-major, as every result is.
template <int N>
METAL_FUNC void store_device_panel(device float* out, Band band, int left,
                                   const threadgroup float* block) {
  device float* at = out + band.offset + left;
  const threadgroup float* from = block + band.place;
  if (left >= band.end) return;
  if (band.share == kFoursShare) {
    UNROLL
    for (int j = 0; j < N; j += 4, at += band.stride) {
      *reinterpret_cast<device float4*>(at) =
          *reinterpret_cast<const threadgroup float4*>(from + j * (N + kPadding));
    }
  } else if (band.rows >= N) {
    UNROLL
    for (int j = 0; j < N; ++j, at += band.stride) *at = from[j * (N + kPadding)];
  } else {
    NO_UNROLL
    for (int j = 0; j < band.rows; ++j, at += band.stride) *at = from[j * (N + kPadding)];
  }
}

// NaN in a row from column `left` to the diagonal.
METAL_FUNC void spoil_row(device float* out, Window w, int row, int left) {
  const Line line = line_of(w, row);
  NO_UNROLL
  for (int col = left; col <= row; ++col) put(out, line, col, NAN);
}

}  // namespace chol
