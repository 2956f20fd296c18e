// The routes of the targets with tensor cores, at float32 accuracy. docs/cuda.md has their design.
//
// Each function either plans its problem, or returns false and leaves it to the portable kernels.
#pragma once

#include "plan/problems.h"

namespace mlx_cholesky::plan::tuned {

// All of one try at a factorization of several tiles but its fixup.
bool factor(Plan& plan, const Factor& f, const chol::Factoring& whole);
// Whether `factor` leaves nothing for a fixup to do.
bool is_packed(const Tuning& tuning, const Factor& f);

// For a lower triangle. A triangular X must be B.
bool solve(Plan& plan, const Solve& problem);

bool multiply(Plan& plan, const Product& problem);

}  // namespace mlx_cholesky::plan::tuned
