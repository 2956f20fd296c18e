#include <stdexcept>

#include "gpu.h"

namespace mlx_cholesky::gpu {

void update(const mx::array*, const mx::array&, bool, mx::array&, mx::Stream) {
  throw std::runtime_error("[mlx_cholesky] The update has no GPU kernel yet.");
}

void pivoted(const mx::array&, double, mx::array&, mx::array&, mx::array&, mx::Stream) {
  throw std::runtime_error("[mlx_cholesky] The pivoted factor has no GPU kernel yet.");
}

}  // namespace mlx_cholesky::gpu
