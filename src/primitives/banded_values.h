// What the kernels compute for banded matrices. Only the products have derivatives of their own.
#pragma once

#include "primitives/banded.h"

namespace mlx_cholesky {

// M X and M^T Y, where `m` holds the rows of a band.
mx::array band_times(const Band& band, const mx::array& m, const mx::array& x, mx::Stream s);
mx::array band_transpose_times(const Band& band, const mx::array& m, const mx::array& y,
                               mx::Stream s);

// Y X^T within the band.
mx::array band_of_product(const Band& band, const mx::array& y, const mx::array& x, mx::Stream s);

// The sum of the squares of each column of M, as a column and a constant.
mx::array column_squares(const Band& band, const mx::array& m, mx::Stream s);

mx::array solve_value(const Banded& f, const mx::array& b, mx::Stream s);
mx::array inverse_value(const Banded& f, mx::Stream s);

}  // namespace mlx_cholesky
