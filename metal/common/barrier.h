// Barriers for kernels that seat several matrices in a threadgroup.
#pragma once

#include "common/params.h"
#include "common/steel.h"

namespace chol {

// A barrier for the `width` threads that share a matrix.
METAL_FUNC void barrier_across(int width, mem_flags flags) {
  if (width > kLanes) {
    threadgroup_barrier(flags);
  } else {
    simdgroup_barrier(flags);
  }
}

}  // namespace chol
