// The Cholesky factorization with diagonal pivoting.
#pragma once

#include "plan/plan.h"

namespace mlx_cholesky::plan {

// F F^T approximates A, from A's lower triangle. F is row-major and may have no columns, or no rows
// either. `pivots` has a row for each matrix and `rank` an entry, in order.
struct Pivoted {
  Batch batch;
  View a;
  float tolerance;  // negative for the default rule
  View f;
  View pivots;
  View rank;
};

void schedule(Plan& plan, const Pivoted& problem);

}  // namespace mlx_cholesky::plan
