// The log-determinant, whose plan is one dispatch on every target.

#include "plan/records/logdet.h"

#include "gpu.h"
#include "gpu/operation.h"

namespace mlx_cholesky::gpu {

void log_determinant(const mx::array& l, mx::array& value, mx::Stream stream) {
  Operation op({l}, {&value}, stream);
  if (value.size() == 0) return;
  const auto runs =
      std::min<int64_t>(plan::pieces(l.shape(-1), chol::kLogdetRun), chol::kLogdetThreads);
  const int width = static_cast<int>(std::bit_ceil<unsigned>(runs));
  op.plan().add(chol::LogdetArguments{op.batch(), op.input(0), op.output(), width});
  op.run();
}

}  // namespace mlx_cholesky::gpu
