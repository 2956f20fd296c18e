// The methods of an update that begin with P = L^-1 V, and so have no serial chain but that
// solve's.
//
// Each writes M up to the end of its diagonal tiles, and returns a verdict: an entry for each
// matrix that is NaN where P was not to be trusted. L must not be M, since it is then needed again.
#pragma once

#include "plan/problems.h"

namespace mlx_cholesky::plan {

View update_by_rotations(Plan& plan, const Update& u);
View update_by_products(Plan& plan, const Update& u);

}  // namespace mlx_cholesky::plan
