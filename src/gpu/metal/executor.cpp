// Walks a plan into MLX's Metal command encoder.

#include "gpu/executor.h"

#include <map>
#include <stdexcept>
#include <string>

#include "common/allocate.h"
#include "gpu/metal_source.h"
#include "mlx/backend/metal/device.h"

namespace mlx_cholesky::executor {

namespace {

// MLX compiles a library, and builds its pipeline, on first use and keeps them. Each kernel has its
// own, so a call waits only for those that it runs, and one that fails to compile spares the rest.
MTL::ComputePipelineState* pipeline(mx::metal::Device& device, const plan::Kernel& kernel) {
  auto* library = device.get_library(kernel.name, [&] { return metal_source(kernel.name); });
  auto* state = device.get_kernel(kernel.name, library);
  const auto lanes = static_cast<int>(state->threadExecutionWidth());
  const auto threads = static_cast<int>(state->maxTotalThreadsPerThreadgroup());
  if (lanes != chol::kLanes || threads < kernel.threads) {
    throw std::runtime_error(
        "[mlx_cholesky] " + std::string(kernel.name) + " needs " + std::to_string(kernel.threads) +
        " threads in simdgroups of " + std::to_string(chol::kLanes) + ", but this GPU offers " +
        std::to_string(threads) + " in simdgroups of " + std::to_string(lanes) + ".");
  }
  return state;
}

}  // namespace

std::vector<plan::Tuning> tunings(mx::Stream) {
  return {plan::tuning_for(plan::Target::kMetal)};
}

uintptr_t address_of(const mx::array& array) {
  return static_cast<const MTL::Buffer*>(array.buffer().ptr())->gpuAddress() + array.offset();
}

void allocate(mx::array& array, mx::Stream) {
  mlx_cholesky::allocate(array);
}

void compile(const plan::Kernel& kernel, mx::Stream stream) {
  pipeline(mx::metal::device(stream.device), kernel);
}

void run(const plan::Plan& plan, std::vector<Buffer>& buffers, mx::Stream stream) {
  // Whatever can throw does so before anything is encoded.
  auto& device = mx::metal::device(stream.device);
  std::map<const plan::Kernel*, MTL::ComputePipelineState*> pipelines;
  for (const plan::Dispatch& dispatch : plan.dispatches()) {
    auto& state = pipelines[dispatch.kernel];
    if (state == nullptr) state = pipeline(device, *dispatch.kernel);
  }

  auto& encoder = mx::metal::get_command_encoder(stream);
  for (const plan::Dispatch& dispatch : plan.dispatches()) {
    const plan::Kernel& kernel = *dispatch.kernel;
    encoder.set_compute_pipeline_state(pipelines[&kernel]);
    // MLX orders two dispatches only by the arrays bound for each, so all are bound every time.
    const int count = dispatch.reads + dispatch.writes;
    for (int index = 0; index < count; ++index) {
      Buffer& buffer = buffers[dispatch.buffers[index]];
      if (index < dispatch.reads) {
        encoder.set_input_array(buffer.array, index, buffer.start);
      } else {
        encoder.set_output_array(buffer.array, index, buffer.start);
      }
    }
    encoder.set_bytes(dispatch.arguments, static_cast<int>(kernel.argument_bytes), count);
    const auto [x, y, z] = dispatch.grid;
    encoder.dispatch_threadgroups(MTL::Size(x, y, z), MTL::Size(kernel.threads, 1, 1));
  }
  for (const Buffer& buffer : buffers) {
    if (buffer.is_temporary) encoder.add_temporary(buffer.array);
  }
}

}  // namespace mlx_cholesky::executor
