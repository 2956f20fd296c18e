// Split-K, which every target's products share.
#pragma once

#include <functional>

#include "plan/problems.h"

namespace mlx_cholesky::plan {

struct SplitK {
  bool is_thin = false;  // the result, which then has a kernel of its own
  bool pays = false;
  int depth = 0;  // the columns in a partial sum
};

SplitK split_k(const Product& p);

// `make` gets the first partial sum's view, with C's triangle, and fills them all. Each lies below
// the last.
void sum_partials(Plan& plan, const Product& p, int depth,
                  const std::function<void(const View&)>& make);

}  // namespace mlx_cholesky::plan
