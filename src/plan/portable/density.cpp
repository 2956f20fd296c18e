// The steps of a Gaussian's density that have a kernel of their own.

#include "plan/portable/density_records.h"

namespace mlx_cholesky::plan {

void schedule(Plan& plan, const LogDeterminant& p) {
  const auto runs = std::min<int64_t>(ceil_div(p.l.rows, kLogdetRun), kLogdetThreads);
  plan.add(LogdetArguments{p.batch, p.l, p.value, static_cast<int>(std::bit_ceil<unsigned>(runs))});
}

void schedule(Plan& plan, const DensityGradient& p) {
  plan.add(DensityGradientArguments{p.batch, lower(p.l), p.alpha, p.weight, p.g});
}

}  // namespace mlx_cholesky::plan
