// Banded matrices. The kernels give the values, and the derivatives are in closed form.
#pragma once

#include <optional>

#include "common/band.h"
#include "graph/shapes.h"

namespace mlx_cholesky {

// A matrix and its factor. Only the functions below may read the factor, which is a constant.
struct Banded {
  Band band;
  Arrays matrix;  // as the band's form says
  mx::array factor;
  std::optional<mx::array> squares;  // of each column of M, added up, where they are at hand
};

Banded banded_factor(const Band& band, const Arrays& matrix, mx::Stream s);

// A^-1 B.
mx::array banded_solve(const Banded& f, const mx::array& b, mx::Stream s);

// The X that minimizes |M X - B|.
mx::array banded_least_squares(const Banded& f, const mx::array& b, mx::Stream s);

// log det A, as (..., 1, 1).
mx::array banded_log_determinant(const Banded& f, mx::Stream s);

// The rows [Z(t, t) Z(t, t + 1)] of Z = A^-1, in blocks of `band.block()`.
mx::array banded_inverse(const Banded& f, mx::Stream s);

// The same rows as a band with these steps, each `step` rows high.
mx::array band_of_inverse(const Banded& f, int width, mx::Stream s);

}  // namespace mlx_cholesky
