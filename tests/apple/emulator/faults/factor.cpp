// Factors I + 1 1^T, of the order given, with the real planner, executor and kernels.
#include <string>

#include "evaluate.h"
#include "gpu/problems.h"

int main(int, char** arguments) {
  const int n = std::stoi(arguments[1]);
  std::vector<float> entries(n * n, 1.0f);
  for (int i = 0; i < n; ++i) entries[i * n + i] += 1.0f;

  evaluate(mx::array(entries.data(), {n, n}), {{n, n}, {}}, {mx::float32, mx::int32},
           [](const mx::array& a, std::vector<mx::array>& out, mx::Stream stream) {
             mlx_cholesky::gpu::factor(a, a, a.shape(0), out[0], &out[1], stream);
           });
}
