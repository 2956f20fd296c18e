// The executor of a build for an MLX without a GPU.

#include "gpu/executor.h"

#include <stdexcept>

namespace mlx_cholesky::executor {

namespace {

[[noreturn]] void refuse() {
  throw std::runtime_error(
      "[mlx_cholesky] This build has no GPU backend. Pass stream=mx.cpu, or reinstall mlx_cholesky "
      "now that MLX has a GPU.");
}

}  // namespace

std::vector<plan::Tuning> tunings(mx::Stream) {
  refuse();
}

uintptr_t address_of(const mx::array&) {
  refuse();
}

void allocate(mx::array&, mx::Stream) {
  refuse();
}

void compile(const plan::Kernel&, mx::Stream) {
  refuse();
}

void run(const plan::Plan&, std::vector<Buffer>&, mx::Stream) {
  refuse();
}

}  // namespace mlx_cholesky::executor
