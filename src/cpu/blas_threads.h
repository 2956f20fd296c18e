// How many threads there are to use, and how BLAS is kept from starting its own on top of ours.
#pragma once

namespace mlx_cholesky::cpu {

// Looks for thread controls in the library behind a BLAS routine. Called once, before the rest.
void find_thread_controls(const void* routine);

// The cores that the process may run on, or fewer if the user has limited BLAS's threads.
int thread_limit();

// Whether large matrices are cut into tiles for our threads, or go whole to BLAS and its own.
// OpenBLAS gets tiles. It rounds differently for each number of threads, and that number is one
// setting for the whole process, so a batch on one stream would change the bits on another.
bool cuts_matrices();

// While one lives, BLAS runs on the calling thread alone, if the library can be told to. They nest.
class SerialBlas {
 public:
  SerialBlas();
  ~SerialBlas();
  SerialBlas(const SerialBlas&) = delete;
  SerialBlas& operator=(const SerialBlas&) = delete;
};

}  // namespace mlx_cholesky::cpu
