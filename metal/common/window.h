// Windows: one matrix of a View, or a corner of it. Reading and writing through a window keeps an
// access inside the matrix and its triangle.
#pragma once

#include "common/params.h"
#include "common/steel.h"

namespace chol {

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

// A matrix past the end of the batch has no rows.
METAL_FUNC Window open_window(const device float* buffer, const constant Batch& batch,
                              const constant View& view, long matrix) {
  Window w;
  w.base = buffer;
  w.rows = matrix < batch.count ? view.rows : 0;
  w.offset = view.offset;
  NO_UNROLL
  for (int axis = batch.axes - 1; axis > 0; --axis) {
    const long outer = matrix / batch.shape[axis];
    w.offset += (matrix - outer * batch.shape[axis]) * view.batch_strides[axis];
    matrix = outer;
  }
  w.offset += matrix * view.batch_strides[0];
  w.row_stride = view.row_stride;
  w.col_stride = view.col_stride;
  w.cols = view.cols;
  w.diagonal = view.diagonal;
  w.below = view.below;
  w.above = view.above;
  w.is_aligned = view.is_aligned;
  return w;
}

// For a view that the kernel only reads. `output` is the kernel's first written buffer.
METAL_FUNC Window open_input(const device float* input, const device float* output,
                             const constant Batch& batch, const constant View& view, long matrix) {
  return open_window(view.in_output ? output : input, batch, view, matrix);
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
  return Window{w.base, w.offset,    w.col_stride, w.row_stride, w.cols,
                w.rows, -w.diagonal, w.above,      w.below,      w.is_aligned};
}

// Whether neighbours in a column are closer in memory than neighbours in a row.
METAL_FUNC bool column_major(Window w) {
  const long down = w.row_stride < 0 ? -w.row_stride : w.row_stride;
  const long across = w.col_stride < 0 ? -w.col_stride : w.col_stride;
  return down < across;
}

// The window whose rows are unbroken in memory, if either is.
METAL_FUNC Window as_stored(Window w) {
  if (w.col_stride != 1) w = flipped(w);
  return w;
}

// For a caller that ignores what lies above the diagonal, which spares it the mask.
METAL_FUNC Window with_rubbish_above(Window w) {
  w.above = true;
  return w;
}

// Whether the top left rows x cols entries all exist and lie in the window's triangle.
METAL_FUNC bool covers(Window w, int rows, int cols) {
  return w.rows >= rows && w.cols >= cols && (w.below || w.diagonal + rows <= 1) &&
         (w.above || cols <= w.diagonal + 1);
}

// Whether the rows of a tile can be reached with 32-bit indices.
METAL_FUNC bool has_short_rows(Window w) {
  const long limit = 1 << 24;
  return w.row_stride < limit && w.row_stride > -limit;
}

// Whether rows are unbroken, and can move Count floats at a time.
template <int Count>
METAL_FUNC bool has_aligned_rows(Window w) {
  return w.is_aligned && w.col_stride == 1 && (int(w.offset | w.row_stride) & (Count - 1)) == 0 &&
         has_short_rows(w);
}

METAL_FUNC Line line_of(Window w, int row) {
  const int cols = row < w.rows ? w.cols : 0;
  return Line{
      w.base, w.offset + row * w.row_stride,  w.col_stride,
      cols,   w.below ? 0 : row + w.diagonal, w.above ? cols : min(cols, row + w.diagonal + 1)};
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

// Count entries of a line, in pairs of neighbours that begin Gap columns apart: a plain run if Gap
// is 2, or else a lane's part of a row of a product. Stepping a pointer spares 64-bit
// multiplications.
template <int Gap>
METAL_FUNC int run_column(int j) {
  return j / 2 * Gap + j % 2;
}

template <int Count, int Gap>
METAL_FUNC void get_run(thread float* values, Line line) {
  const device float* at = line.base + line.offset;
  UNROLL
  for (int j = 0; j < Count; ++j) {
    values[j] = holds(line, run_column<Gap>(j)) ? *at : 0.0f;
    at += j % 2 == 0 ? line.stride : (Gap - 1) * line.stride;
  }
}

template <int Count, int Gap>
METAL_FUNC void put_run(device float* out, Line line, const thread float* values) {
  device float* at = out + line.offset;
  UNROLL
  for (int j = 0; j < Count; ++j) {
    const float value = holds(line, run_column<Gap>(j)) ? values[j] : 0.0f;
    if (run_column<Gap>(j) < line.cols) *at = value;
    at += j % 2 == 0 ? line.stride : (Gap - 1) * line.stride;
  }
}

// Writes the entries on and below the diagonal of a square matrix that `part` is a corner of, and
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
