// 2 sum of log |L_ii|, added up in float64.
#include <cmath>

#include "cpu/batch.h"
#include "cpu/cpu.h"
#include "cpu/stack.h"

namespace mlx_cholesky::cpu {
namespace {

// By halves, so that the rounding of many equal terms does not pile up.
template <typename T>
double sum_of_logs(const Matrix<T>& l, int64_t first, int64_t last) {
  constexpr int64_t kRun = 32;
  if (last - first > kRun) {
    const int64_t middle = (first + last) / 2;
    return sum_of_logs(l, first, middle) + sum_of_logs(l, middle, last);
  }
  double sum = 0;
  for (int64_t i = first; i < last; ++i) sum += std::log(std::abs(l(i, i)));
  return sum;
}

}  // namespace

void log_determinant(const mx::array& l, mx::array& value, mx::Stream stream) {
  constexpr double kCostOfLog = 100;  // in multiply-adds
  allocate(value);
  if (value.size() == 0) return;
  with_element_type(value, [&]<typename T>(T) {
    const Stack<T> factors(l, value), values(value);
    const int64_t n = l.shape(-1);
    queue_batch(stream, values.size(), kCostOfLog * n, [&](Scratch&) {
      return [=](const Team&, int64_t i) {
        values[i](0, 0) = static_cast<T>(2 * sum_of_logs(factors[i], 0, n));
      };
    });
  });
}

}  // namespace mlx_cholesky::cpu
