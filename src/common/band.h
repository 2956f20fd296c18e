// The shape of a banded matrix, or of the M whose M^T M is one.
#pragma once

#include <algorithm>

#include "common/integers.h"

namespace mlx_cholesky {

// An array holds such a matrix by rows. Its row i has `width` entries, from column
// (i / height) step. Those beyond column `order` are not read.
struct Band {
  enum Form {
    kBands,   // the upper triangle of A, with a step and a height of one
    kBlocks,  // two arrays: A's blocks on the diagonal, and those below them
    kRows,    // M
  };

  Form form;
  int order;
  int height;
  int step;
  int width;

  // The least whole number of steps in whose blocks A is block tridiagonal.
  int block() const {
    return static_cast<int>(std::max<int64_t>(1, ceil_div(width - step, step))) * step;
  }
  int blocks() const { return static_cast<int>(ceil_div(order, block())); }

  bool operator==(const Band&) const = default;
};

// The result of a product of two among a banded M, an X with a row for each of its columns, and a Y
// with one for each of its rows: M = Y X^T within the band, X = M^T Y, or Y = M X.
enum class BandResult { kM, kX, kY };

}  // namespace mlx_cholesky
