// The sizes that the update's kernels and its planner share. Like params.h, this is both C++ and
// Metal.
#ifndef MLX_CHOLESKY_UPDATE_SIZES_H
#define MLX_CHOLESKY_UPDATE_SIZES_H

namespace chol {

enum : int {
  // A threadgroup has a thread for each of these rows, and a dispatch finishes as many columns.
  kUpdateRows = 128,
  // Columns of L in threadgroup memory at a time. Twice as many would take 21 KB.
  kSlab = 16,
  // V is taken a chunk of columns at a time, which a thread holds in registers. The narrow chunk
  // is for a few vectors.
  kNarrowChunk = 4,
  kWideChunk = 16,
  kReflectorScalars = 4,  // what a reflector has beside a chunk's worth of floats
};

}  // namespace chol

#endif
