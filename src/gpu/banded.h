// Banded matrices on a GPU, on the terms of gpu/problems.h. plan/banded.h describes the operands.
#pragma once

#include "common/band.h"
#include "gpu/problems.h"

namespace mlx_cholesky::gpu {

void banded_factor(const Band& band, const mx::array& a, const mx::array& other, mx::array& factor,
                   mx::Stream stream);

void banded_solve(const Band& band, const mx::array& factor, const mx::array& b, mx::array& x,
                  mx::Stream stream);

void banded_inverse(const Band& band, const mx::array& factor, mx::array& z, mx::Stream stream);

void banded_product(const Band& band, BandResult result, const mx::array& a, const mx::array& b,
                    mx::array& c, mx::Stream stream);

}  // namespace mlx_cholesky::gpu
