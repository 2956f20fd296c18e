// Results and scratch. Both are allocated before a task is queued, while an exception still reaches
// the caller.
#pragma once

#include <cstdint>

#include "cpu/cpu.h"
#include "cpu/matrix.h"
#include "mlx/backend/cpu/encoder.h"

namespace mlx_cholesky::cpu {

// Gives `x` a buffer of its own, or throws.
void allocate(mx::array& x);

// Hands out memory that lasts until the primitive's tasks have run.
class Scratch {
 public:
  explicit Scratch(mx::Stream stream) : stream_(stream) {}

  template <typename T>
  Matrix<T> matrix(int64_t rows, int64_t columns) {
    return Matrix<T>::packed(static_cast<T*>(take(rows, columns, sizeof(T))), rows, columns);
  }

  template <typename T>
  T* vector(int64_t length) {
    return matrix<T>(1, length).data;
  }

  // All that it has handed out.
  size_t bytes() const { return bytes_; }

 private:
  void* take(int64_t rows, int64_t columns, int itemsize);

  mx::Stream stream_;
  size_t bytes_ = 0;
};

}  // namespace mlx_cholesky::cpu
