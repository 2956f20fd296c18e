// Short vectors, in the extension that GCC and clang share.
#pragma once

#include <cstdint>
#include <cstring>

namespace mlx_cholesky::cpu {

// The width that every arm64 and x86-64 processor has.
constexpr int kVectorBytes = 16;

template <typename T>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kVectorBytes)));
};

template <typename T>
using Vector = typename VectorOf<T>::Type;

template <typename T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <typename T>
Vector<T> load_vector(const T* from) {
  Vector<T> v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <typename T>
void store_vector(T* to, Vector<T> v) {
  std::memcpy(to, &v, sizeof v);
}

// Copies a square of kLanes rows, transposed.
template <typename T>
void transpose_square(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  const Vector<T> a = load_vector(from), b = load_vector(from + from_stride);
  if constexpr (kLanes<T> == 2) {
    store_vector(to, Vector<T>{a[0], b[0]});
    store_vector(to + to_stride, Vector<T>{a[1], b[1]});
  } else {
    const Vector<T> c = load_vector(from + 2 * from_stride),
                    d = load_vector(from + 3 * from_stride);
#if __has_builtin(__builtin_shufflevector)
#define SHUFFLE(x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else  // GCC before 12
#define SHUFFLE(x, y, ...) __builtin_shuffle(x, y, VectorOf<int32_t>::Type{__VA_ARGS__})
#endif
    const Vector<T> ab01 = SHUFFLE(a, b, 0, 4, 1, 5), ab23 = SHUFFLE(a, b, 2, 6, 3, 7);
    const Vector<T> cd01 = SHUFFLE(c, d, 0, 4, 1, 5), cd23 = SHUFFLE(c, d, 2, 6, 3, 7);
    store_vector(to, SHUFFLE(ab01, cd01, 0, 1, 4, 5));
    store_vector(to + to_stride, SHUFFLE(ab01, cd01, 2, 3, 6, 7));
    store_vector(to + 2 * to_stride, SHUFFLE(ab23, cd23, 0, 1, 4, 5));
    store_vector(to + 3 * to_stride, SHUFFLE(ab23, cd23, 2, 3, 6, 7));
#undef SHUFFLE
  }
}

}  // namespace mlx_cholesky::cpu
