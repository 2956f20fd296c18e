// N x N blocks on their way between device memory, threadgroup memory and registers.
//
// N lanes move a block together, and `index` is a lane's place among them. They walk device memory
// side by side along whichever axis is the denser, so transposed views cost nothing extra.
#pragma once

#include "common/window.h"

namespace chol {

// Four floats after each row keep float4 accesses aligned and spread the rows over the banks.
constant constexpr int kPadding = 4;
constant constexpr int kPitch = kBlock + kPadding;
constant constexpr int kBlockFloats = kBlock * kPitch;

METAL_FUNC void spread(thread float* values, float4 four) {
  values[0] = four.x;
  values[1] = four.y;
  values[2] = four.z;
  values[3] = four.w;
}

METAL_FUNC float4 four_of(const thread float* values) {
  return float4(values[0], values[1], values[2], values[3]);
}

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

// The row of a column-major window, or else the column, that this lane moves.
METAL_FUNC Line share_of(Window w, int index) {
  if (!column_major(w)) w = flipped(w);
  return line_of(w, index);
}

// Entry by entry, with a mask: a lane holds all of its share_of.
template <int N>
METAL_FUNC void load_device_block(thread float* values, Window w, int index) {
  get_run<N, 2>(values, share_of(w, index));
}

template <int N>
METAL_FUNC void store_threadgroup_block(threadgroup float* block, const thread float* values,
                                        Window w, int index) {
  if (column_major(w)) {
    write_row<N>(block + index * (N + kPadding), values);
  } else {
    UNROLL
    for (int j = 0; j < N; ++j) block[j * (N + kPadding) + index] = values[j];
  }
}

// Whether a block is whole and aligned, so that it can move as float4 with no mask.
template <int N>
METAL_FUNC bool moves_in_fours(Window w) {
  return covers(w, N, N) && has_aligned_rows<4>(as_stored(w));
}

// Where a lane's i-th float4 starts, in a block as it is stored.
template <int N>
METAL_FUNC int four_at(int i, int index, int row_stride, int col_stride) {
  return (index / (N / 4) + 4 * i) * row_stride + index % (N / 4) * 4 * col_stride;
}

// The two halves of load_block, for callers with work to do while the reads are under way.
template <int N>
METAL_FUNC void load_device(thread float* values, Window w, bool in_fours, int index) {
  if (!in_fours) return load_device_block<N>(values, w, index);
  const device float* from = w.base + w.offset;
  const int stride = int(as_stored(w).row_stride);
  UNROLL
  for (int i = 0; i < N / 4; ++i) {
    spread(values + 4 * i,
           *reinterpret_cast<const device float4*>(from + four_at<N>(i, index, stride, 1)));
  }
}

template <int N>
METAL_FUNC void store_threadgroup(threadgroup float* block, const thread float* values, Window w,
                                  bool in_fours, int index) {
  const int pitch = N + kPadding;
  if (!in_fours) {
    store_threadgroup_block<N>(block, values, w, index);
  } else if (w.col_stride == 1) {
    UNROLL
    for (int i = 0; i < N / 4; ++i)
      write_row<4>(block + four_at<N>(i, index, pitch, 1), values + 4 * i);
  } else {
    UNROLL
    for (int j = 0; j < N; ++j)
      block[four_at<N>(j / 4, index, 1, pitch) + j % 4 * pitch] = values[j];
  }
}

// The two halves of store_block.
template <int N>
METAL_FUNC void load_threadgroup(thread float* values, const threadgroup float* block, Window w,
                                 bool in_fours, int index) {
  const int pitch = N + kPadding;
  if (in_fours && w.col_stride == 1) {
    UNROLL
    for (int i = 0; i < N / 4; ++i)
      read_row<4>(values + 4 * i, block + four_at<N>(i, index, pitch, 1));
  } else if (in_fours) {
    UNROLL
    for (int j = 0; j < N; ++j)
      values[j] = block[four_at<N>(j / 4, index, 1, pitch) + j % 4 * pitch];
  } else if (column_major(w)) {
    read_row<N>(values, block + index * pitch);
  } else {
    UNROLL
    for (int j = 0; j < N; ++j) values[j] = block[j * pitch + index];
  }
}

template <int N>
METAL_FUNC void store_device(device float* out, const thread float* values, Window w, bool in_fours,
                             int index) {
  if (!in_fours) return put_run<N, 2>(out, share_of(w, index), values);
  const int stride = int(as_stored(w).row_stride);
  UNROLL
  for (int i = 0; i < N / 4; ++i) {
    *reinterpret_cast<device float4*>(out + w.offset + four_at<N>(i, index, stride, 1)) =
        four_of(values + 4 * i);
  }
}

// Entries that the window lacks become zero. A barrier must come before the block is read.
template <int N>
METAL_FUNC void load_block(threadgroup float* block, Window w, int index) {
  const bool in_fours = moves_in_fours<N>(w);
  float values[N];
  load_device<N>(values, w, in_fours, index);
  store_threadgroup<N>(block, values, w, in_fours, index);
}

template <int N>
METAL_FUNC void store_block(device float* out, Window w, const threadgroup float* block,
                            int index) {
  const bool in_fours = moves_in_fours<N>(w);
  float values[N];
  load_threadgroup<N>(values, block, w, in_fours, index);
  store_device<N>(out, values, w, in_fours, index);
}

template <int N>
METAL_FUNC void fill_block(device float* out, Window w, float value, int index) {
  float values[N];
  UNROLL
  for (int j = 0; j < N; ++j) values[j] = value;
  store_device<N>(out, values, w, moves_in_fours<N>(w), index);
}

// For a block that may have only a few columns: then only those move.
constant constexpr int kThin = 8;

METAL_FUNC void load_ragged_block(threadgroup float* block, Window w, int lane) {
  if (w.cols > kThin) return load_block<kBlock>(block, w, lane);
  float values[kBlock] = {};
  get_run<kThin, 2>(values, line_of(w, lane));
  write_row<kBlock>(block + lane * kPitch, values);
}

METAL_FUNC void store_ragged_block(device float* out, Window w, const threadgroup float* block,
                                   int lane) {
  if (w.cols > kThin) return store_block<kBlock>(out, w, block, lane);
  // Neighbouring lanes take neighbouring columns, so that a row is one write to memory.
  const int shift = int(w.cols > 1) + int(w.cols > 2) + int(w.cols > 4);
  const int col = lane & ((1 << shift) - 1);
  NO_UNROLL
  for (int row = lane >> shift; row < min(w.rows, int(kBlock)); row += kLanes >> shift) {
    put(out, line_of(w, row), col, block[row * kPitch + col]);
  }
}

}  // namespace chol
