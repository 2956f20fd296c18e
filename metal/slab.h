// A factor on its way through threadgroup memory, a slab of N columns at a time.
//
// Each N threads move a band of N rows, one block for each slab, and then work on a row each. They
// walk device memory side by side along whichever axis is the denser. Blocks on the diagonal move
// whole, with whatever lies above it, so only the matrix's edge needs masks.
#pragma once

#include "block.h"

namespace chol {

// N floats between two blocks keep their columns in different banks. `index` is a thread's place in
// the threadgroup.
template <int N>
METAL_FUNC threadgroup float* slab_block(threadgroup float* stage, int index) {
  return stage + index / N * (N * (N + kPadding) + N);
}

// One thread's share of a band: a row of each block if `by_rows`, or else a column.
struct Band {
  long offset;
  long stride;  // between its entries in a block
  long col_stride;
  int rows;
  int cols;
  int index;  // among the N threads
  bool by_rows;
};

// For the thread that works on this row.
template <int N>
METAL_FUNC Band band_of(Window w, int row) {
  const int index = row & (N - 1);
  const int top = row - index;
  const bool by_rows = column_major(w);
  return Band{w.offset + top * w.row_stride + index * (by_rows ? w.row_stride : w.col_stride),
              by_rows ? w.col_stride : w.row_stride,
              w.col_stride,
              w.rows - top,
              w.cols,
              index,
              by_rows};
}

// The same, without the blocks above the diagonal.
template <int N>
METAL_FUNC Band lower_band_of(Window w, int row) {
  Band band = band_of<N>(w, row);
  band.cols = min(band.cols, row - band.index + N);
  return band;
}

// How many of its entries the thread has from column `left` on. It may be negative, or over N.
METAL_FUNC int entries_from(Band band, int left) {
  if (band.by_rows) return band.index < band.rows ? band.cols - left : 0;
  return left + band.index < band.cols ? band.rows : 0;
}

// Entries that the band lacks become zero.
template <int N>
METAL_FUNC void fetch_slab(thread float* values, const device float* buffer, Band band, int left) {
  const device float* at = buffer + band.offset + left * band.col_stride;
  const int count = entries_from(band, left);
  UNROLL
  for (int j = 0; j < N; ++j) values[j] = 0.0f;
  if (count >= N) {
    UNROLL
    for (int j = 0; j < N; ++j, at += band.stride) values[j] = *at;
  } else if (count > 0) {
    UNROLL
    for (int j = 0; j < N - 1; ++j, at += band.stride) values[j] = j < count ? *at : 0.0f;
  }
}

template <int N>
METAL_FUNC void stash_slab(threadgroup float* block, const thread float* values, Band band) {
  if (band.by_rows) {
    write_row<N>(block + band.index * (N + kPadding), values);
  } else {
    UNROLL
    for (int j = 0; j < N; ++j) block[j * (N + kPadding) + band.index] = values[j];
  }
}

// For a band that is row-major, as every result is.
template <int N>
METAL_FUNC void store_slab(device float* out, Band band, int left, const threadgroup float* block) {
  device float* at = out + band.offset + left * band.col_stride;
  const threadgroup float* column = block + band.index;
  const int count = entries_from(band, left);
  if (count >= N) {
    UNROLL
    for (int j = 0; j < N; ++j, at += band.stride) *at = column[j * (N + kPadding)];
  } else {
    NO_UNROLL
    for (int j = 0; j < count; ++j, at += band.stride) *at = column[j * (N + kPadding)];
  }
}

// NaN in a row from column `left` to the diagonal.
METAL_FUNC void spoil_row(device float* out, Window w, int row, int left) {
  const Line line = line_of(w, row);
  NO_UNROLL
  for (int col = left; col <= row; ++col) put(out, line, col, NAN);
}

}  // namespace chol
