// How a large factorization is cut into strips, and which of their panels overlap an update.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/tuning.h"

namespace mlx_cholesky::plan::tuned {

struct Strip {
  int first;  // columns of tiles
  int last;
  int slab_rows;  // the first row of tiles needs no slabs, nor does the matrix's last column
  int slab_cols;
  int64_t skipped;  // slabs of scratch before those of this strip
  int spared;       // multiprocessors that the update before it leaves to its panel, if any

  int cols() const { return last - first; }
  int64_t slabs() const { return int64_t{slab_rows} * slab_cols; }
};

std::vector<Strip> strips_of(const Tuning& tuning, int order, bool may_overlap);

}  // namespace mlx_cholesky::plan::tuned
