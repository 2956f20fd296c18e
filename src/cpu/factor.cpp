// L L^T = A over a batch, with or without jitter, and its gradient for small matrices.
#include "cpu/batch.h"
#include "cpu/cpu.h"
#include "cpu/potrf.h"
#include "cpu/stack.h"
#include "metal/common/rules.h"

namespace mlx_cholesky::cpu {
namespace {

template <typename T>
constexpr T kEpsilon = std::numeric_limits<T>::epsilon();

// Queues finish(team, i, is_done) for each matrix of a non-empty stack. Small ones are first
// factored in lanes, and are done if that gave pivots of an ordinary size.
template <typename T, typename Finish>
void queue_factors(const Stack<T>& as, const Stack<T>& ls, mx::Stream stream,
                   const Finish& finish) {
  const double n = static_cast<double>(ls[0].rows), cost = n * n * (n / 6 + kCostOfEntry);
  if (n > lanes::kMaxRows) {
    return queue_batch(stream, ls.size(), cost, [&](Scratch&) {
      return [=](const Team& team, int64_t i) { finish(team, i, false); };
    });
  }
  queue_batch(stream, ls.groups(), cost * kLanes<T>, [&](Scratch&) {
    return [=](const Team& team, int64_t group) {
      lanes::factor(as.group(group), ls.group(group));
      for (int64_t i = group * kLanes<T>; i < std::min((group + 1) * kLanes<T>, ls.size()); ++i) {
        const Matrix<T> l = ls[i];
        finish(team, i, first_bad_pivot(l, l.rows, std::sqrt(2 * kTiny<T>)) == 0);
      }
    };
  });
}

template <typename T>
bool has_noise(const Matrix<T>& a, T added, const Matrix<T>& l) {
  for (int64_t k = 0; k < l.rows; ++k) {
    if (chol::is_noise<double>(l(k, k), a(k, k) + added, kEpsilon<T>)) return true;
  }
  return false;
}

// Returns the first amount with which A factors, or NaN. With `is_done`, L is the first try's.
template <typename T>
T climb_ladder(const Team& team, const Matrix<T>& a, double jitter, int tries, const Matrix<T>& l,
               bool is_done) {
  for (int index = 0; index <= tries; ++index, is_done = false) {
    const T added = static_cast<T>(chol::jitter_of_try(jitter, index));
    if (index > 0 && (jitter == 0 || !std::isfinite(added))) break;  // no later try could succeed
    is_done = is_done || factor_matrix(team, Input<T>(a, added), 0, l).info == 0;
    if (is_done && !has_noise(a, added, l)) return added;
  }
  assign_nan(l, Triangle::kLower);
  return std::numeric_limits<T>::quiet_NaN();
}

}  // namespace

void factor(const mx::array& a, const mx::array& corner, int64_t order, mx::array& l,
            mx::array* info, mx::Stream stream) {
  allocate(l);
  if (info != nullptr) allocate(*info);
  if (l.size() == 0) {
    if (info != nullptr) queue_fill(stream, *info, int32_t{0});
    return;
  }
  int32_t* codes = info != nullptr ? info->data<int32_t>() : nullptr;
  with_element_type(l, [&]<typename T>(T) {
    const Stack<T> as(a, l), corners(corner, l), ls(l);
    const int64_t last = l.shape(-1) - 1;
    const double fraction = chol::pivot_slack(order, kEpsilon<T>);
    queue_factors(as, ls, stream, [=](const Team& team, int64_t i, bool is_done) {
      const int64_t code =
          is_done
              ? 0
              : factor_matrix(team, Input<T>(as[i]), fraction * corners[i](last, last), ls[i]).info;
      if (codes != nullptr) codes[i] = static_cast<int32_t>(code);
    });
  });
}

void factor_with_jitter(const mx::array& a, const mx::array& jitter, int tries, mx::array& l,
                        mx::array& added, mx::Stream stream) {
  allocate(l);
  allocate(added);
  with_element_type(l, [&]<typename T>(T) {
    if (l.size() == 0) return queue_fill(stream, added, T{0});
    const Stack<T> as(a, l), jitters(jitter, l), ls(l);
    T* shifts = added.data<T>();
    queue_factors(as, ls, stream, [=](const Team& team, int64_t i, bool is_done) {
      shifts[i] = climb_ladder(team, as[i], jitters[i](0, 0), tries, ls[i], is_done);
    });
  });
}

void factor_gradient(const mx::array& l, const mx::array& cotangent, mx::array& g,
                     mx::Stream stream) {
  mx::array p = temporary(g.shape(), g.dtype(), stream),
            half = temporary(g.shape(), g.dtype(), stream);
  const mx::array lt = transposed(l);
  multiply(lt, Triangle::kUpper, cotangent, Triangle::kLower, p, Triangle::kMirrored, stream);
  solve(lt, Triangle::kUpper, /*unit_diagonal=*/false, p, half, stream);
  solve(lt, Triangle::kUpper, /*unit_diagonal=*/false, transposed(half), g, stream);
  if (g.size() == 0) return;
  with_element_type(g, [&]<typename T>(T) {
    const Stack<T> gs(g);
    queue_batch(stream, gs.size(), kCostOfEntry * g.shape(-1) * g.shape(-1), [&](Scratch&) {
      return [=](const Team&, int64_t index) {
        const Matrix<T> m = gs[index];
        for (int64_t i = 0; i < m.rows; ++i) {
          for (int64_t j = 0; j <= i; ++j) m(i, j) = m(j, i) = (m(i, j) + m(j, i)) / 4;
        }
      };
    });
  });
}

}  // namespace mlx_cholesky::cpu
