// A small density's gradient, whose plan is one dispatch on every target.

#include "density_gradient.h"

#include "gpu/operation.h"
#include "plan/records/density_gradient.h"

namespace mlx_cholesky::gpu {

static_assert(kMaxDensityOrder == chol::kDensityThreads);

void density_gradient(const mx::array& l, const mx::array& alpha, const mx::array& weight,
                      mx::array& g, mx::Stream stream) {
  Operation op({l, alpha, weight}, {&g}, stream);
  if (g.size() == 0) return;
  op.plan().add(chol::DensityGradientArguments{op.batch(), plan::lower(op.input(0)), op.input(1),
                                               op.input(2), op.output()});
  op.run();
}

}  // namespace mlx_cholesky::gpu
