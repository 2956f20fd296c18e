// The sum of the squares of each column of Z: the last step of `distances` for over 64 rows.
//
// A thread owns a column, and adds it up a block at a time.
//
// Budget: 0 KB of threadgroup memory.

#include "density/overflow.h"

namespace chol {

struct ColumnSquaresArguments {
  Batch batch;
  View z;
  View x;
  View mean;
  View squares;  // one row
};

METAL_FUNC void column_squares(const device float* z_in, const device float* x,
                               const device float* mean, device float* out,
                               const constant ColumnSquaresArguments& p, uint3 group, int index) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const int col = int(group.x) * kTileThreads + index;
  float total = 0.0f;
  NO_UNROLL
  for (Window z = as_full(open_window(z_in, p.batch, p.z, matrix)); z.rows > 0;
       z = corner(z, kBlock, 0)) {
    float values[kBlock];
    get_run<kBlock, 2>(values, line_of(flipped(z), col));
    float sum = 0.0f;
    UNROLL
    for (int i = 0; i < kBlock; ++i) sum = fma(values[i], values[i], sum);
    total += sum;
  }
  put(out, line_of(open_window(out, p.batch, p.squares, matrix), 0), col,
      distance_of(total, open_window(x, p.batch, p.x, matrix),
                  open_window(mean, p.batch, p.mean, matrix), col));
}

}  // namespace chol

KERNEL(column_squares, kTileThreads, 0);
