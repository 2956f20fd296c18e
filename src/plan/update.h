// Updates and downdates of a factor, and square roots.
#pragma once

#include "plan/plan.h"

namespace mlx_cholesky::plan {

// M M^T = L L^T + sign V V^T, from L's lower triangle. M is row-major. L may be M, or left out for
// zero.
struct Update {
  Batch batch;
  View l;
  View v;
  View m;
  float sign = 1;
};

void schedule(Plan& plan, const Update& problem);

}  // namespace mlx_cholesky::plan
