// C = A B on BLAS, for every combination of triangles. C is cut into tiles: those outside its part
// are skipped, and each of the others sums only over the range where neither operand is zero.
#include <algorithm>

#include "cpu/cpu.h"
#include "cpu/lapack.h"
#include "cpu/stack.h"

namespace mlx_cholesky::cpu {
namespace {

// Large enough for gemm to run near its peak, and small enough to follow a diagonal closely.
constexpr int64_t kTile = 256;

struct Parts {
  Part a, b, c;
};

template <typename T>
void multiply_matrix(T alpha, const Matrix<T>& a, const Matrix<T>& b, T beta, const Matrix<T>& c,
                     Parts parts) {
  const bool is_full = parts.c == Part::kFull;
  const int64_t height = is_full && parts.a == Part::kFull ? c.rows : kTile;
  const int64_t width = is_full && parts.b == Part::kFull ? c.columns : kTile;
  for (int64_t top = 0; top < c.rows; top += height) {
    const int64_t bottom = std::min(top + height, c.rows);
    for (int64_t left = 0; left < (is_full ? c.columns : bottom); left += width) {
      const int64_t right = std::min(left + width, c.columns);
      const int64_t first =
          std::max(parts.a == Part::kUpper ? top : 0, parts.b == Part::kLower ? left : 0);
      const int64_t last = std::min(parts.a == Part::kLower ? bottom : a.columns,
                                    parts.b == Part::kUpper ? right : a.columns);
      const Matrix<T> tile = c.block(top, left, bottom - top, right - left);
      if (first < last) {
        gemm(alpha, a.block(top, first, tile.rows, last - first),
             b.block(first, left, last - first, tile.columns), beta, tile);
      } else if (beta == 0) {
        for (int64_t i = 0; i < tile.rows; ++i) std::fill_n(&tile(i, 0), tile.columns, T{0});
      }
    }
  }
  if (parts.c == Part::kMirrored) {
    copy_part(c.transposed(), Part::kUpper, c);
  } else {
    zero_outside(c, parts.c);
  }
}

}  // namespace

void multiply(const mx::array& a, Part a_part, const mx::array& b, Part b_part, mx::array& c,
              Part c_part, mx::Stream stream) {
  allocate(c);
  if (c.size() == 0) return;
  auto& encoder = mx::cpu::get_command_encoder(stream);
  with_element_type(c, [&]<typename T>(T) {
    if (a.shape(-1) == 0) {  // an empty sum
      encoder.dispatch([data = c.data<T>(), size = c.size()] { std::fill_n(data, size, T{0}); });
      return;
    }
    encoder.dispatch([as = BlasOperand<T>({a, c}, a_part, /*needs_zeros=*/true, stream),
                      bs = BlasOperand<T>({b, c}, b_part, /*needs_zeros=*/true, stream),
                      cs = Stack<T>(c), parts = Parts{a_part, b_part, c_part}]() mutable {
      for (int64_t i = 0; i < cs.size(); ++i)
        multiply_matrix(T{1}, as[i], bs[i], T{0}, cs[i], parts);
    });
  });
}

void add_product(const mx::array& s, int sign, const mx::array& a, Part a_part, const mx::array& b,
                 Part b_part, mx::array& c, Part c_part, mx::Stream stream) {
  const bool in_place =
      c.size() > 0 && s.is_donatable() && s.flags().row_contiguous && s.shape() == c.shape();
  in_place ? c.copy_shared_buffer(s) : allocate(c);
  if (c.size() == 0) return;
  auto& encoder = mx::cpu::get_command_encoder(stream);
  with_element_type(c, [&]<typename T>(T) {
    encoder.dispatch([ss = Stack<T>(s, c), cs = Stack<T>(c), c_part, in_place] {
      for (int64_t i = 0; i < cs.size(); ++i) {
        if (!in_place) copy_part(ss[i], c_part, cs[i]);
        zero_outside(cs[i], c_part);
      }
    });
    if (a.shape(-1) == 0) return;
    encoder.dispatch([as = BlasOperand<T>({a, c}, a_part, /*needs_zeros=*/true, stream),
                      bs = BlasOperand<T>({b, c}, b_part, /*needs_zeros=*/true, stream),
                      cs = Stack<T>(c), parts = Parts{a_part, b_part, c_part}, sign]() mutable {
      for (int64_t i = 0; i < cs.size(); ++i)
        multiply_matrix<T>(sign, as[i], bs[i], 1, cs[i], parts);
    });
  });
}

}  // namespace mlx_cholesky::cpu
