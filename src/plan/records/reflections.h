// The costs that the update's records share, for a chunk of V of the given width.
#pragma once

#include "metal/update_sizes.h"
#include "plan/records/common.h"

namespace mlx_cholesky::plan {

// A V without columns is one chunk of zeros.
constexpr int chunks_of(const View& v, int chunk) {
  return static_cast<int>(std::max<int64_t>(1, pieces(v.cols, chunk)));
}

constexpr int64_t reflect_row_work(int chunk) {
  return 2 * chunk + 2;
}

constexpr int64_t make_reflector_work(int chunk) {
  return chunk + 9;
}

}  // namespace mlx_cholesky::plan
