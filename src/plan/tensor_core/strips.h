// How a large factorization is cut into strips, and which of their panels overlap an update.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/tuning.h"

namespace mlx_cholesky::plan::tensor_core {

struct Strip {
  int first;  // columns of tiles
  int last;
  int split_rows;  // the first row of tiles needs no split tiles, nor does the matrix's last column
  int split_cols;
  int64_t skipped;  // split tiles of scratch before those of this strip
  int spared;       // multiprocessors that the update before it leaves to its panel, if any

  int cols() const { return last - first; }
  int64_t splits() const { return int64_t{split_rows} * split_cols; }
};

std::vector<Strip> strips_of(const Tuning& tuning, int order, bool may_overlap);

}  // namespace mlx_cholesky::plan::tensor_core
