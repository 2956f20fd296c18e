// Products.

#include "plan/hopper/hopper.h"
#include "plan/records/gemm.h"
#include "plan/records/gemm_small.h"

namespace mlx_cholesky::plan {

void schedule(Plan& plan, const Product& p) {
  const int side = std::max({p.c.rows, p.c.cols, p.a.cols});
  if (side <= chol::kBlock && p.s.rows == 0 && p.sign == 1) {
    plan.add(chol::GemmSmallArguments{p.batch, p.a, p.b, p.c, lanes_for(side), p.mirrored});
  } else if (plan.tuning().target == Target::kHopper && hopper::suits(plan.tuning(), p)) {
    hopper::multiply(plan, p);
  } else {
    plan.add(chol::GemmArguments{p.batch, p.a, p.b, p.s, p.c, p.sign, p.mirrored});
  }
}

}  // namespace mlx_cholesky::plan
