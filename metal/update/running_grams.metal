// H(j) = I + sign (G(0) + ... + G(j - 1)) for each strip j of an update by products, and then one
// more matrix, which is positive definite only if that update is accurate.
//
// G(j) is the Gram matrix of strip j's rows of P = L^-1 V. Products square the condition number of
// [I P], so they are trusted only while P's norm is small, and L's diagonal positive and finite.
//
// A thread owns an entry and its mirror image in all the matrices, and checks some of L's diagonal.
//
// Budget: 0 KB of threadgroup memory.

#include "common/block.h"
#include "common/grid.h"

namespace chol {

struct RunningGramsArguments {
  Batch batch;
  View l;
  View g;  // k x k each, one below the other
  View h;  // the same, with one more
  float sign;
};

// The limits on |P|^2 that keep the condition number of I + sign P P^T under 16.
constant constexpr float kMostUpdate = 15.0f;
constant constexpr float kMostDowndate = 0.9375f;

METAL_FUNC void put_both(device float* out, Window w, int row, int col, float value) {
  put(out, line_of(w, row), col, value);
  put(out, line_of(w, col), row, value);
}

METAL_FUNC void running_grams(const device float* l_buffer, const device float* g_buffer,
                              device float* out, const constant RunningGramsArguments& p,
                              uint3 group, int index) {
  const long matrix = batch_index(p.batch, group);
  const int k = p.g.cols;
  const int own = int(group.x) * kTileThreads + index;
  if (matrix >= p.batch.count || own >= triangle_number(k)) return;
  const int row = triangle_row(own);
  const int col = own - triangle_number(row);
  const Window l = as_full(open_window(l_buffer, p.batch, p.l, matrix));
  const Window g = as_full(open_window(g_buffer, p.batch, p.g, matrix));
  const Window h = as_full(open_window(out, p.batch, p.h, matrix));

  const float one = row == col ? 1.0f : 0.0f;
  float sum = 0.0f;
  const int count = g.rows / k;
  Line terms = {g.base, corner(g, row, col).offset, k * g.row_stride, count, 0, count};
  NO_UNROLL
  for (int top = 0; top < g.rows; terms.last -= kThin, terms.offset += kThin * terms.stride) {
    float values[kThin];
    get_run<kThin, 2>(values, terms);
    UNROLL
    for (int j = 0; j < kThin; ++j, top += k) {
      if (top < g.rows) put_both(out, corner(h, top, 0), row, col, one + p.sign * sum);
      sum += values[j];
    }
  }
  NO_UNROLL
  for (int i = own; i < l.rows; i += triangle_number(k)) {
    const float entry = get(line_of(l, i), i);
    if (!(entry > 0.0f && entry < INFINITY)) sum = NAN;
  }
  const float limit = p.sign > 0.0f ? kMostUpdate : kMostDowndate;
  put_both(out, corner(h, g.rows, 0), row, col, one * limit - sum);
}

}  // namespace chol

KERNEL(running_grams, kTileThreads, 0);
