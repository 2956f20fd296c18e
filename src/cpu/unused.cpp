// Finding the matrices that a loss does not use, and taking the failed ones out of its gradient.
#include <cmath>

#include "cpu/batch.h"
#include "cpu/cpu.h"
#include "cpu/stack.h"

namespace mlx_cholesky::cpu {

void any_entry(const mx::array& x, mx::array& flag, mx::Stream stream) {
  allocate(flag);
  with_element_type(flag, [&]<typename T>(T) {
    queue_batch(stream, flag.size(), kCostOfEntry, [&](Scratch&) {
      return [xs = Stack<T>(x, flag), flags = flag.data<T>()](const Team&, int64_t index) {
        const Matrix<T> m = xs[index];
        bool found = false;
        for (int64_t i = 0; i < m.rows && !found; ++i) {
          for (int64_t j = 0; j < m.columns && !found; ++j) found = m(i, j) != 0;
        }
        flags[index] = found;
      };
    });
  });
}

void drop_unused(const mx::array& used, const mx::array& x, mx::array& c, mx::Stream stream) {
  if (!c.data_shared_ptr()) allocate(c);
  if (c.size() == 0) return;
  with_element_type(c, [&]<typename T>(T) {
    const Stack<T> flags(used, c), xs(x, c), cs(c);
    queue_batch(stream, cs.size(), kCostOfEntry * c.shape(-1) * c.shape(-2), [&](Scratch&) {
      return [=](const Team& team, int64_t index) {
        const Matrix<T> m = cs[index];
        if (xs[index].data != m.data) assign_triangle(team, xs[index], Triangle::kFull, m);
        if (flags[index](0, 0) != 0) return;
        for (int64_t i = 0; i < m.rows; ++i) {
          for (int64_t j = 0; j < m.columns; ++j) m(i, j) = std::isfinite(m(i, j)) ? m(i, j) : 0;
        }
      };
    });
  });
}

}  // namespace mlx_cholesky::cpu
