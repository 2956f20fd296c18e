// Device memory from MLX's own pool.
//
// MLX exports only an allocator of managed memory, whose first use is slow and whose exhaustion can
// hang the card. But a unary primitive allocates, in device memory, as many entries as its input's
// buffer claims to hold, and launches nothing if that input's shape is empty.

#include <algorithm>
#include <stdexcept>

#include "gpu/executor.h"
#include "mlx/allocator.h"
#include "mlx/primitives.h"

namespace mlx_cholesky::executor {

void allocate(mx::array& array, mx::Stream stream) {
  if (array.size() == 0) {
    array.set_data(mx::allocator::malloc(0));
    return;
  }
  const mx::Shape empty{0};
  mx::array owner(empty, array.dtype(), nullptr, {});
  owner.set_data(mx::allocator::malloc(0));
  // Sharing `owner`'s buffer keeps the primitive from taking it over.
  mx::array claim(empty, array.dtype(), nullptr, {});
  claim.copy_shared_buffer(owner, owner.strides(), {true, true, true}, array.size());
  const auto primitive = std::make_shared<mx::Exp>(stream);
  mx::array result(empty, array.dtype(), primitive, {});
  primitive->eval_gpu({claim}, result);
  if (result.buffer_size() < array.nbytes()) {
    throw std::runtime_error("[mlx_cholesky] This MLX did not hand over device memory.");
  }

  const auto& shape = array.shape();
  const bool is_vector = std::count_if(shape.begin(), shape.end(), [](int n) { return n > 1; }) < 2;
  array.copy_shared_buffer(result, array.strides(), {true, true, is_vector}, array.size());
}

}  // namespace mlx_cholesky::executor
