// The steps that GPUs of compute capability 9.0 take on tensor cores, at float32 accuracy.
#pragma once

#include "plan/problems.h"

namespace mlx_cholesky::plan::hopper {

// All of a factorization of several tiles but its fixup.
void factor_strips(Plan& plan, const Factor& f, const chol::Factoring& whole);

// Whether `multiply` takes this product, and is faster than the portable kernel.
bool suits(const Tuning& tuning, const Product& p);
void multiply(Plan& plan, const Product& p);

}  // namespace mlx_cholesky::plan::hopper
