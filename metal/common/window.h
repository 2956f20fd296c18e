// Windows: one matrix of a View, or a corner of it. Reading and writing through a window keeps an
// access inside the matrix and its triangle.
//
// A window's layout is a constant wherever it is opened. Every function here is inlined, so each
// test of the layout folds away, and a variant holds only its own path.
#pragma once

#include "common/params.h"
#include "common/steel.h"

namespace chol {

struct Place {
  int row;
  int col;
};

struct Window {
  const device float* base;
  long offset;
  long row_stride;
  long col_stride;
  int rows;
  int cols;
  int diagonal;
  bool below;
  bool above;
  bool is_aligned;
  Layout layout;
};

// One row of a window. It has `cols` entries, of which those in [first, last) can be other than 0.
struct Line {
  const device float* base;
  long offset;
  long stride;
  int cols;
  int first;
  int last;
};

METAL_FUNC long batch_index(const constant Batch& batch, uint3 group) {
  return long(group.z) * batch.grid_height + long(group.y);
}

METAL_FUNC constexpr bool is_whole(Layout layout) {
  return (layout & kWhole) != 0;
}

METAL_FUNC constexpr bool is_by_columns(Layout layout) {
  return (layout & (kColumns | kReversedColumns)) != 0;
}

// The layout of a row-major result whose shape is that of an input.
METAL_FUNC constexpr Layout result_layout(Layout input) {
  return is_whole(input) ? kWholeRows : kRows;
}

METAL_FUNC long stride_of(long stride, Layout layout, Layout forwards, Layout backwards) {
  if (layout == kStrided) return stride;
  return layout & forwards ? 1 : layout & backwards ? -1 : int(stride);
}

// A matrix past the end of the batch has no rows.
METAL_FUNC Window open_window(const device float* buffer, const constant Batch& batch,
                              const constant View& view, long matrix, Layout layout = kStrided) {
  Window w;
  w.base = buffer;
  w.rows = matrix < batch.count ? view.rows : 0;
  w.offset = view.offset;
  // Apple's GPUs have no division of 64 bits, and its routine would outweigh most kernels.
  NO_UNROLL
  for (int axis = batch.axes - 1; axis > 0; --axis) {
    const uint size = uint(batch.shape[axis]);
    const uint outer = uint(matrix) / size;
    w.offset += long(uint(matrix) - outer * size) * view.batch_strides[axis];
    matrix = outer;
  }
  w.offset += matrix * view.batch_strides[0];
  w.row_stride = stride_of(view.row_stride, layout, kColumns, kReversedColumns);
  w.col_stride = stride_of(view.col_stride, layout, kRows, kReversedRows);
  w.cols = view.cols;
  w.diagonal = view.diagonal;
  w.below = view.below;
  w.above = view.above;
  w.is_aligned = view.is_aligned;
  w.layout = layout;
  return w;
}

// For a view that the kernel only reads. `output` is the kernel's first written buffer.
METAL_FUNC Window open_input(const device float* input, const device float* output,
                             const constant Batch& batch, const constant View& view, long matrix,
                             Layout layout = kStrided) {
  return open_window(view.in_output ? output : input, batch, view, matrix, layout);
}

// What lies below and to the right of entry (row, col), which may itself be outside.
METAL_FUNC Window corner(Window w, int row, int col) {
  w.offset += row * w.row_stride + col * w.col_stride;
  w.rows -= row;
  w.cols -= col;
  w.diagonal += row - col;
  return w;
}

METAL_FUNC Window flipped(Window w) {
  const int by_rows = w.layout & (kRows | kReversedRows);
  const int by_columns = w.layout & (kColumns | kReversedColumns);
  const Layout layout = Layout((w.layout & kWhole) | by_rows << 1 | by_columns >> 1);
  return Window{w.base,      w.offset, w.col_stride, w.row_stride, w.cols, w.rows,
                -w.diagonal, w.above,  w.below,      w.is_aligned, layout};
}

// Whether neighbours in a column are closer in memory than neighbours in a row.
METAL_FUNC bool column_major(Window w) {
  if (w.layout != kStrided) return is_by_columns(w.layout);
  const long down = w.row_stride < 0 ? -w.row_stride : w.row_stride;
  const long across = w.col_stride < 0 ? -w.col_stride : w.col_stride;
  return down < across;
}

// The window whose rows are unbroken in memory, if its layout promises any.
METAL_FUNC Window as_stored(Window w) {
  if (is_by_columns(w.layout)) w = flipped(w);
  return w;
}

// Without its triangle, and so without that mask: for a view that has none, or for a caller that
// ignores what lies above the diagonal.
METAL_FUNC Window as_full(Window w) {
  w.below = true;
  w.above = true;
  return w;
}

METAL_FUNC Window as_lower(Window w) {
  w.below = true;
  w.above = false;
  return w;
}

// For a reader that ignores what lies above the diagonal. A whole block is cheapest as a triangle,
// which skips loads, and any other as a full one, which needs no mask for it.
METAL_FUNC Window as_cheapest(Window w) {
  w.below = true;
  w.above = !is_whole(w.layout);
  return w;
}

constant constexpr int kNoEdge = 0x7fffffff;

METAL_FUNC Line line_of(Window w, int row) {
  const int cols = is_whole(w.layout) ? int(kNoEdge) : row < w.rows ? w.cols : 0;
  const int first = w.below ? 0 : row + w.diagonal;
  const int last = w.above ? cols : min(cols, row + w.diagonal + 1);
  return Line{w.base, w.offset + row * w.row_stride, w.col_stride, cols, first, last};
}

METAL_FUNC bool holds(Line line, int col) {
  return col >= line.first && col < line.last;
}

METAL_FUNC float get(Line line, int col) {
  return holds(line, col) ? line.base[line.offset + col * line.stride] : 0.0f;
}

METAL_FUNC void put(device float* out, Line line, int col, float value) {
  if (col < line.cols) out[line.offset + col * line.stride] = holds(line, col) ? value : 0.0f;
}

METAL_FUNC void spread(thread float* values, float4 four) {
  values[0] = four.x;
  values[1] = four.y;
  values[2] = four.z;
  values[3] = four.w;
}

METAL_FUNC float4 four_of(const thread float* values) {
  return float4(values[0], values[1], values[2], values[3]);
}

// The first four entries of a window's top row, in one load. They must all exist, and the row must
// be unbroken. Apple's GPUs need no alignment for this.
METAL_FUNC void load_four(thread float* values, Window w) {
  const bool is_reversed = w.layout == kReversedRows;
  const device float* at = w.base + w.offset - (is_reversed ? 3 : 0);
  if (is_whole(w.layout)) return spread(values, *reinterpret_cast<const device float4*>(at));
  const packed_float4 f = *reinterpret_cast<const device packed_float4*>(at);
  spread(values, is_reversed ? float4(f.w, f.z, f.y, f.x) : float4(f.x, f.y, f.z, f.w));
}

// Count entries of a line, in pairs of neighbours that begin Gap columns apart: a plain run if Gap
// is 2, or else a lane's part of a row of a product.
template <int Gap>
METAL_FUNC int run_column(int j) {
  return j / 2 * Gap + j % 2;
}

template <int Gap>
METAL_FUNC long run_step(Line line, int j) {
  return j % 2 == 0 ? line.stride : (Gap - 1) * line.stride;
}

// With a branch around each load, each may wait for the one before. That is cheap for a few entries
// of one cache line, or on a path that is seldom taken. The pointer steps, since a compiler would
// keep every multiple of a stride in a register.
template <int Count, int Gap>
METAL_FUNC void get_each(thread float* values, Line line) {
  const device float* at = line.base + line.offset;
  UNROLL
  for (int j = 0; j < Count; ++j) {
    values[j] = holds(line, run_column<Gap>(j)) ? *at : 0.0f;
    at += run_step<Gap>(line, j);
  }
}

// The same with one wait. In place of an entry that the line lacks, another of the run is read.
// Shortcut adds a path without masks, for a line that lacks none: faster, but more code.
template <int Count, int Gap, bool Shortcut = false>
METAL_FUNC void get_run(thread float* values, Line line) {
  const device float* at = line.base + line.offset;
  if (Shortcut && line.first <= 0 && line.last > run_column<Gap>(Count - 1)) {
    UNROLL
    for (int j = 0; j < Count; at += run_step<Gap>(line, j++)) values[j] = *at;
    return;
  }
  const int from = max(line.first, 0);
  const int first = from % Gap < 2 ? from : from + Gap - from % Gap;
  UNROLL
  for (int j = 0; j < Count; ++j) values[j] = 0.0f;
  if (first >= min(line.last, run_column<Gap>(Count - 1) + 1)) return;
  at += first * line.stride;
  UNROLL
  for (int j = 0; j < Count; ++j) {
    values[j] = *at;
    const bool goes_on = run_column<Gap>(j) >= first && run_column<Gap>(j + 1) < line.last;
    at += goes_on ? run_step<Gap>(line, j) : 0;
  }
  // If the masks repeated the comparisons above, a compiler would hold each result in a register,
  // and wait for the first loads to make room.
  UNROLL
  for (int j = 0; j < Count; ++j) {
    values[j] = uint(run_column<Gap>(j) - first) < uint(line.last - first) ? values[j] : 0.0f;
  }
}

// The run from entry (row, col) of a full window, whose last row and column stand in for those
// beyond them. So no load has a mask or a branch.
template <int Count, int Gap>
METAL_FUNC void get_clamped(thread float* values, Window w, int row, int col) {
  const device float* line = w.base + w.offset + min(row, w.rows - 1) * w.row_stride;
  UNROLL
  for (int j = 0; j < Count; ++j) {
    values[j] = line[min(col + run_column<Gap>(j), w.cols - 1) * w.col_stride];
  }
}

template <int Count, int Gap>
METAL_FUNC void put_run(device float* out, Line line, const thread float* values) {
  device float* at = out + line.offset;
  UNROLL
  for (int j = 0; j < Count; ++j) {
    const float value = holds(line, run_column<Gap>(j)) ? values[j] : 0.0f;
    if (run_column<Gap>(j) < line.cols) *at = value;
    at += run_step<Gap>(line, j);
  }
}

// Writes the entries on and below the diagonal of a square matrix that `view` is a corner of, and
// their mirror images. The run starts at the corner.
template <int Count, int Gap>
METAL_FUNC void put_mirrored_run(device float* out, Window view, const thread float* values) {
  if (view.rows <= 0) return;
  device float* at = out + view.offset;
  device float* image = at + view.diagonal * (view.col_stride - view.row_stride);
  UNROLL
  for (int j = 0; j < Count; ++j) {
    if (run_column<Gap>(j) <= view.diagonal) {
      *at = values[j];
      *image = values[j];
    }
    at += j % 2 == 0 ? view.col_stride : (Gap - 1) * view.col_stride;
    image += j % 2 == 0 ? view.row_stride : (Gap - 1) * view.row_stride;
  }
}

}  // namespace chol
