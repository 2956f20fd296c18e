// L = [L11 0; L21 L22], or NaN if L22 has failed.
#include <cmath>

#include "cpu/batch.h"
#include "cpu/cpu.h"
#include "cpu/stack.h"

namespace mlx_cholesky::cpu {

void border(const std::vector<mx::array>& blocks, mx::array& l, mx::Stream stream) {
  allocate(l);
  if (l.size() == 0) return;
  mx::array l11 = blocks[0], l21 = blocks[1], l22 = blocks[2];
  if (blocks.size() > 3) {
    mx::Shape shape = l.shape();
    shape.end()[-1] = shape.end()[-2] = l22.shape(-1);
    l22 = temporary(shape, l.dtype(), stream);
    update(&blocks[2], blocks[3], /*downdate=*/false, l22, stream);
  }
  const int64_t n = l11.shape(-1), m = l22.shape(-1);
  with_element_type(l, [&]<typename T>(T) {
    const Stack<T> tops(l11, l), lefts(l21, l), corners(l22, l), ls(l);
    queue_batch(stream, ls.size(), kCostOfEntry * (n + m) * (n + m), [&](Scratch&) {
      return [=](const Team& team, int64_t i) {
        const Matrix<T> to = ls[i];
        if (m > 0 && std::isnan(corners[i](m - 1, m - 1))) return assign_nan(to, Triangle::kLower);
        if (n > 0) assign_triangle(team, tops[i], Triangle::kLower, to.block(0, 0, n, n + m));
        if (m > 0) assign_triangle(team, corners[i], Triangle::kLower, to.block(n, n, m, m));
        if (n > 0 && m > 0) assign_triangle(team, lefts[i], Triangle::kFull, to.block(n, 0, m, n));
      };
    });
  });
}

}  // namespace mlx_cholesky::cpu
