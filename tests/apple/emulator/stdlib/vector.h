// Part of metal_stdlib: vector types.
#pragma once

namespace metal {
namespace detail {

template <typename T, int N>
struct Components;
template <typename T>
struct Components<T, 2> {
  T x, y;
};
template <typename T>
struct Components<T, 3> {
  T x, y, z, padding;
};
template <typename T>
struct Components<T, 4> {
  T x, y, z, w;
};

}  // namespace detail

// Metal aligns a vector to its size. This type is aligned only as its elements are, because MLX's
// CPU allocations start at odd multiples of 8; each copy checks the alignment instead, against the
// start of the allocation. Steel's fragments, which it spells vec<T, 2> and never loads whole, are
// exempt: the check would keep them out of registers.
template <typename T, int N, bool kChecked = N != 2>
struct vec : detail::Components<T, N> {
  vec() = default;

  METAL_FUNC constexpr vec(T all) : detail::Components<T, N>{} {
    each([&](int i) { (*this)[i] = all; });
  }

  template <typename... Ts>
    requires(sizeof...(Ts) == N)
  METAL_FUNC constexpr vec(Ts... values) : detail::Components<T, N>{T(values)...} {}

  METAL_FUNC constexpr vec(const vec& other) : detail::Components<T, N>{} { *this = other; }

  METAL_FUNC constexpr vec(vec<T, N, !kChecked> other) : detail::Components<T, N>(other) {}

  METAL_FUNC constexpr vec& operator=(const vec& other) {
    check_alignment();
    other.check_alignment();
    each([&](int i) { (*this)[i] = other[i]; });
    return *this;
  }

  METAL_FUNC constexpr T& operator[](int i) {
    if constexpr (N > 3) {
      if (i == 3) return this->w;
    }
    if constexpr (N > 2) {
      if (i == 2) return this->z;
    }
    if (i != 0 && i != 1) emulator::no_such_component(i);
    return i ? this->y : this->x;
  }
  METAL_FUNC constexpr const T& operator[](int i) const { return const_cast<vec&>(*this)[i]; }

#define DEFINE_OPERATOR(op)                                   \
  METAL_FUNC friend constexpr vec operator op(vec a, vec b) { \
    each([&](int i) { a[i] = a[i] op b[i]; });                \
    return a;                                                 \
  }                                                           \
  METAL_FUNC constexpr vec& operator op## = (vec other) {     \
    return *this = *this op other;                            \
  }
  DEFINE_OPERATOR(+)
  DEFINE_OPERATOR(-)
  DEFINE_OPERATOR(*)
  DEFINE_OPERATOR(/)
#undef DEFINE_OPERATOR

  METAL_FUNC friend constexpr vec operator-(vec a) { return a * T(-1); }

 private:
  template <typename F>
  METAL_FUNC static constexpr void each(F f) {
    f(0);
    f(1);
    if constexpr (N > 2) f(2);
    if constexpr (N > 3) f(3);
  }

  // The compiler knows the size of a thread's own variables. Leaving those alone keeps their
  // addresses from escaping, and so keeps them in registers.
  METAL_FUNC constexpr void check_alignment() const {
    if (!kChecked || std::is_constant_evaluated()) return;
    if (__builtin_object_size(this, 0) != size_t(-1)) return;
    emulator::check_alignment(reinterpret_cast<uintptr_t>(this), sizeof(vec));
  }
};

}  // namespace metal

#define DEFINE_VECTORS(T)              \
  using T##2 = metal::vec<T, 2, true>; \
  using T##3 = metal::vec<T, 3>;       \
  using T##4 = metal::vec<T, 4>;
DEFINE_VECTORS(short)
DEFINE_VECTORS(ushort)
DEFINE_VECTORS(int)
DEFINE_VECTORS(uint)
DEFINE_VECTORS(long)
DEFINE_VECTORS(ulong)
DEFINE_VECTORS(float)
#undef DEFINE_VECTORS

// Aligned only as its elements are, in Metal too.
struct packed_float4 {
  float x, y, z, w;
};
