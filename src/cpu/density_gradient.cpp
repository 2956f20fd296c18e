// A small density's gradient: W = L^-1 goes into the result, and is then replaced row by row.
#include "density_gradient.h"

#include <array>

#include "cpu/batch.h"
#include "cpu/cpu.h"
#include "cpu/stack.h"

namespace mlx_cholesky::cpu {
namespace {

// The lower part of row i of W^T W needs only W's lower triangle, from row i down.
template <typename T>
void finish(const Matrix<T>& alpha, T scale, const Matrix<T>& g) {
  for (int64_t i = 0; i < g.rows; ++i) {
    std::array<T, kMaxDensityOrder> inverse{};
    for (int64_t k = i; k < g.rows; ++k) {
      const T* w = &g(k, 0);
      for (int64_t j = 0; j <= i; ++j) inverse[j] += w[i] * w[j];
    }
    for (int64_t j = 0; j <= i; ++j) {
      g(i, j) = g(j, i) = scale == 0 ? 0 : scale * (alpha(i, 0) * alpha(j, 0) - inverse[j]);
    }
  }
}

}  // namespace

void density_gradient(const mx::array& l, const mx::array& alpha, const mx::array& weight,
                      mx::array& g, mx::Stream stream) {
  invert(l, g, stream);
  if (g.size() == 0) return;
  with_element_type(g, [&]<typename T>(T) {
    const Stack<T> alphas(alpha, g), weights(weight, g), gs(g);
    const double n = g.shape(-1);
    queue_batch(stream, gs.size(), n * n * n, [&](Scratch&) {
      return [=](const Team&, int64_t i) { finish(alphas[i], weights[i](0, 0) / 2, gs[i]); };
    });
  });
}

}  // namespace mlx_cholesky::cpu
