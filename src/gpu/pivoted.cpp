// States a pivoted factorization as a problem for the planner.

#include "plan/pivoted.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "gpu.h"
#include "gpu/operation.h"

namespace mlx_cholesky::gpu {

namespace {

// Rounded down, so that a float exceeds the result just when it exceeds `tol`.
float tolerance_for(double tol) {
  if (tol < 0) return -1;
  const auto nearest = static_cast<float>(std::min<double>(tol, std::numeric_limits<float>::max()));
  return nearest > tol ? std::nextafter(nearest, 0.0f) : nearest;
}

}  // namespace

void pivoted(const mx::array& a, double tol, mx::array& factor, mx::array& pivots, mx::array& rank,
             mx::Stream stream) {
  Operation op({a}, {&factor, &pivots, &rank}, stream);
  if (rank.size() == 0) return;
  op.run(plan::Pivoted{op.batch(), op.input(0), tolerance_for(tol), op.output(), op.output(1),
                       op.output(2)});
}

}  // namespace mlx_cholesky::gpu
