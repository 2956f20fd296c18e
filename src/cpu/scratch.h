// Scratch memory. Like a result, it is allocated before a task is queued, while an exception still
// reaches the caller.
#pragma once

#include <cstdint>

#include "common/allocate.h"
#include "cpu/cpu.h"
#include "cpu/matrix.h"
#include "mlx/backend/cpu/encoder.h"

namespace mlx_cholesky::cpu {

// An array for a result that only this primitive's tasks read. Its memory lasts until they have
// run.
inline mx::array temporary(mx::Shape shape, mx::Dtype dtype, mx::Stream stream) {
  mx::array x(std::move(shape), dtype, nullptr, {});
  mx::cpu::get_command_encoder(stream).add_temporary(x);
  return x;
}

// A view of matrices that have their memory.
inline mx::array transposed(const mx::array& x) {
  mx::Shape shape = x.shape();
  mx::Strides strides = x.strides();
  std::swap(shape.end()[-1], shape.end()[-2]);
  std::swap(strides.end()[-1], strides.end()[-2]);
  mx::array view(std::move(shape), x.dtype(), nullptr, {});
  view.copy_shared_buffer(x, strides, {}, x.data_size());
  return view;
}

// Hands out memory that lasts until the primitive's tasks have run.
class Scratch {
 public:
  explicit Scratch(mx::Stream stream) : stream_(stream) {}

  template <typename T>
  Matrix<T> matrix(int64_t rows, int64_t columns) {
    if (rows == 0 || columns == 0) return Matrix<T>::packed(nullptr, rows, columns);
    if (std::max(rows, columns) > std::numeric_limits<int>::max()) {
      throw std::runtime_error("[mlx_cholesky] Unable to allocate scratch memory.");
    }
    mx::array room = temporary({static_cast<int>(rows), static_cast<int>(columns), sizeof(T)},
                               mx::uint8, stream_);
    allocate(room);
    bytes_ += room.nbytes();
    return Matrix<T>::packed(room.data<T>(), rows, columns);
  }

  template <typename T>
  T* vector(int64_t length) {
    return matrix<T>(1, length).data;
  }

  // All that it has handed out.
  size_t bytes() const { return bytes_; }

 private:
  mx::Stream stream_;
  size_t bytes_ = 0;
};

}  // namespace mlx_cholesky::cpu
