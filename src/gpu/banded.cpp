#include "gpu/banded.h"

#include "gpu/operation.h"
#include "plan/banded.h"

namespace mlx_cholesky::gpu {

void banded_factor(const Band& band, const mx::array& a, const mx::array& other, mx::array& factor,
                   mx::Stream stream) {
  Operation op({a, other}, {&factor}, stream);
  if (factor.size() == 0) return;
  op.run(plan::BandedFactor{op.batch(), band, op.input(0), op.input(1), op.output()});
}

void banded_solve(const Band& band, const mx::array& factor, const mx::array& b, mx::array& x,
                  mx::Stream stream) {
  Operation op({factor, b}, {&x}, stream);
  if (x.size() == 0) return;
  op.run(plan::BandedSolve{op.batch(), band, op.input(0), op.input(1), op.output()});
}

void banded_inverse(const Band& band, const mx::array& factor, mx::array& z, mx::Stream stream) {
  Operation op({factor, mx::array({1.0f}, mx::Shape{1, 1})}, {&z}, stream);
  op.keep_input(1);
  if (z.size() == 0) return;
  op.run(plan::BandedInverse{op.batch(), band, op.input(0), op.input(1), op.output()});
}

void banded_product(const Band& band, BandResult result, const mx::array& a, const mx::array& b,
                    mx::array& c, mx::Stream stream) {
  Operation op({a, b}, {&c}, stream);
  if (c.size() == 0) return;
  op.run(plan::BandedProduct{op.batch(), band, result, op.input(0), op.input(1), op.output()});
}

}  // namespace mlx_cholesky::gpu
