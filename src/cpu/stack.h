// From MLX's arrays to plain pointers, which a task can take to the stream's worker thread. MLX
// keeps the buffers of a primitive's inputs and outputs alive until its tasks have run.
#pragma once

#include <cstdint>
#include <utility>

#include "cpu/copy.h"
#include "cpu/lanes.h"
#include "cpu/matrix.h"
#include "cpu/scratch.h"

namespace mlx_cholesky::cpu {

// Calls `f` with a value of the element type of `x`.
template <typename F>
void with_element_type(const mx::array& x, F f) {
  x.dtype() == mx::float64 ? f(double{}) : f(float{});
}

// The matrices of an array, numbered like those of the result that it is broadcast to. With
// `shared`, the axes along which that array does not vary count as the innermost.
template <typename T>
class Stack {
 public:
  Stack(const mx::array& x, const mx::array& result, const mx::array* shared = nullptr)
      : first_{x.size() == 0 ? nullptr : const_cast<T*>(x.data<T>()), x.shape(-2), x.shape(-1),
               x.strides(-2), x.strides(-1)} {
    const auto stride_of = [](const mx::array& y, int axis) -> int64_t {
      const bool varies = y.size() > 0 && -axis <= static_cast<int>(y.ndim()) && y.shape(axis) != 1;
      return varies ? y.strides(axis) : 0;
    };
    for (const bool is_outer : {false, true}) {
      for (int axis = -3; axis >= -static_cast<int>(result.ndim()); --axis) {
        if (result.shape(axis) == 1 || is_outer != (shared && stride_of(*shared, axis))) continue;
        const int64_t stride = stride_of(x, axis);
        if (lengths_.empty() || stride != strides_.back() * lengths_.back()) {
          lengths_.push_back(1);
          strides_.push_back(stride);
        }
        lengths_.back() *= result.shape(axis);
        size_ *= result.shape(axis);
      }
    }
  }

  explicit Stack(const mx::array& result) : Stack(result, result) {}

  Stack transposed() const {
    Stack other = *this;
    other.first_ = first_.transposed();
    return other;
  }

  int64_t size() const { return size_; }

  // The stack is made of runs of this many entries that are all the same matrix.
  int64_t repeats() const { return !strides_.empty() && strides_[0] == 0 ? lengths_[0] : 1; }

  Matrix<T> operator[](int64_t index) const {
    Matrix<T> m = first_;
    for (size_t i = 0; i + 1 < lengths_.size(); ++i) {
      m.data += index % lengths_[i] * strides_[i];
      index /= lengths_[i];
    }
    if (!strides_.empty()) m.data += index * strides_.back();
    return m;
  }

  // The same matrices, with one in each lane of a vector. The last group repeats its last matrix.
  int64_t groups() const { return ceil_div(size_, kLanes<T>); }

  Group<T> group(int64_t index) const {
    Group<T> g(first_);
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      g.data[lane] = (*this)[std::min(index * kLanes<T> + lane, size_ - 1)].data;
    }
    return g;
  }

 private:
  Matrix<T> first_;
  mx::Strides lengths_;  // innermost first, with axes merged where their strides allow
  mx::Strides strides_;
  int64_t size_ = 1;
};

// An operand as BLAS can read it: in place where its strides allow, and otherwise through a copy,
// which is made once for each run of a broadcast matrix.
template <typename T>
class BlasOperand {
 public:
  BlasOperand(const Stack<T>& stack, Triangle triangle, Scratch& scratch)
      : stack_(stack), triangle_(triangle) {
    const Matrix<T> m = stack[0];
    if (!m.suits_blas()) {
      // Stored the way the operand is, which spares a transposition.
      is_transposed_ = m.row_stride == 1 && m.column_stride != 1;
      copy_ = is_transposed_ ? scratch.matrix<T>(m.columns, m.rows)
                             : scratch.matrix<T>(m.rows, m.columns);
    }
  }

  // Valid until the next call.
  Matrix<T> get(const Team& team, int64_t index) {
    const Matrix<T> m = stack_[index];
    if (copy_.data == nullptr) return m;
    if (std::exchange(copied_, m.data) != m.data) {
      is_transposed_ ? assign_triangle(team, m.transposed(), transposed_triangle(triangle_), copy_)
                     : assign_triangle(team, m, triangle_, copy_);
    }
    return is_transposed_ ? copy_.transposed() : copy_;
  }

 private:
  Stack<T> stack_;
  Triangle triangle_;
  Matrix<T> copy_{};
  bool is_transposed_ = false;
  const T* copied_ = nullptr;
};

}  // namespace mlx_cholesky::cpu
