// How many threads there are to use, and how BLAS is kept from starting its own on top of ours.
#pragma once

#include <mutex>

namespace mlx_cholesky::cpu {

// Looks for thread controls in the library behind a BLAS routine. Called once, before the rest.
void find_thread_controls(const void* routine);

// The cores that the process may run on, or fewer if the environment limits BLAS's threads.
int thread_limit();

// Whether SerialBlas has any effect.
bool can_serialize_blas();

// While one lives, BLAS runs on the calling thread alone, if the library can be told so for one
// thread. A setting for the whole process, such as OpenBLAS's, is never touched.
class SerialBlas {
 public:
  SerialBlas();
  ~SerialBlas();
  SerialBlas(const SerialBlas&) = delete;
  SerialBlas& operator=(const SerialBlas&) = delete;
};

// Holds other threads' calls of BLAS back, if this one is large enough for BLAS's own threads and
// those cannot be turned off. OpenBLAS can give wrong results when two such calls overlap.
[[nodiscard]] std::unique_lock<std::mutex> take_turn(double multiply_adds);

}  // namespace mlx_cholesky::cpu
