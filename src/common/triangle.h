#pragma once

namespace mlx_cholesky {

// The triangle of a matrix that an operation reads or writes. Outside it, an operand counts as zero
// whatever it holds, NaN included. Only square matrices have triangles.
enum class Triangle {
  kFull,
  kLower,
  kUpper,
  kMirrored,  // results only: the lower triangle, reflected into the upper one
};

}  // namespace mlx_cholesky
