// States an update as a problem for the planner.

#include "plan/update.h"

#include "gpu.h"
#include "gpu/operation.h"

namespace mlx_cholesky::gpu {

void update(const mx::array* l, const mx::array& v, bool downdate, mx::array& out,
            mx::Stream stream) {
  Operation op(l ? std::vector{v, *l} : std::vector{v}, {&out}, stream);
  if (out.size() == 0) return;
  op.run(plan::Update{.batch = op.batch(),
                      .l = l ? op.input(1) : plan::View{},
                      .v = op.input(0),
                      .m = op.output(),
                      .sign = downdate ? -1.0f : 1.0f});
}

}  // namespace mlx_cholesky::gpu
