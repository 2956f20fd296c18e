#pragma once

#include <cstdint>

namespace mlx_cholesky {

constexpr int64_t ceil_div(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

}  // namespace mlx_cholesky
