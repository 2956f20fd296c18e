// Walks a plan onto one of MLX's CUDA streams.

#include "gpu/executor.h"

#include <cstring>

#include "gpu/cuda/launch.h"
#include "mlx/backend/cuda/device.h"
#include "mlx/scheduler.h"

namespace mlx_cholesky::executor {

namespace {

cuda::Card& make_current(mx::cu::CommandEncoder& encoder) {
  encoder.device().make_current();
  return cuda::Card::of(encoder.device().cuda_device());
}

cuda::AnyLaunch parameter_of(const plan::Dispatch& dispatch, std::vector<Buffer>& buffers) {
  cuda::AnyLaunch parameter{};
  for (int index = 0; index < dispatch.reads + dispatch.writes; ++index) {
    Buffer& buffer = buffers[dispatch.buffers[index]];
    parameter.buffers[index] = mx::gpu_ptr<char>(buffer.array) + buffer.start;
  }
  std::memcpy(parameter.arguments, dispatch.arguments, dispatch.kernel->argument_bytes);
  return parameter;
}

// One kernel joins the graph that MLX is building from the operations around it.
void add_to_graph(mx::cu::CommandEncoder& encoder, cuda::Card& card, const plan::Dispatch& dispatch,
                  std::vector<Buffer>& buffers) {
  for (int index = 0; index < dispatch.reads + dispatch.writes; ++index) {
    const mx::array& array = buffers[dispatch.buffers[index]].array;
    index < dispatch.reads ? encoder.set_input_array(array) : encoder.set_output_array(array);
  }
  const auto [x, y, z] = dispatch.grid;
  encoder.add_kernel_node_ex(card.function_of(*dispatch.kernel).handle, dim3(x, y, z),
                             dim3(dispatch.kernel->threads), /*cluster_dim=*/{},
                             dispatch.shared_bytes, parameter_of(dispatch, buffers));
}

void keep_temporaries(mx::cu::CommandEncoder& encoder, const std::vector<Buffer>& buffers) {
  for (const Buffer& buffer : buffers) {
    if (buffer.is_temporary) encoder.add_temporary(buffer.array);
  }
}

}  // namespace

std::vector<plan::Tuning> tunings(mx::Stream stream) {
  const cuda::Card& card = make_current(mx::cu::get_command_encoder(stream));
  std::vector<plan::Tuning> offered;
  for (const plan::Target target : card.targets()) {
    plan::Tuning& tuning = offered.emplace_back(plan::tuning_for(target));
    tuning.multiprocessors = card.multiprocessors();
    tuning.left_looking_groups = tuning.update_groups = 4 * card.multiprocessors();
    tuning.least_batch = 4 * card.multiprocessors();
    tuning.most_remainder = chol::kBlock;
    tuning.sweep_columns = 8 * card.multiprocessors();
    if (!card.starts_early(target)) tuning.overlap_percent = 0;
  }
  return offered;
}

uintptr_t address_of(const mx::array& array) {
  return reinterpret_cast<uintptr_t>(mx::gpu_ptr<char>(array));
}

void compile(const plan::Kernel& kernel, mx::Stream stream) {
  make_current(mx::cu::get_command_encoder(stream)).function_of(kernel);
}

void run(const plan::Plan& plan, std::vector<Buffer>& buffers, mx::Stream stream) {
  auto& encoder = mx::cu::get_command_encoder(stream);
  cuda::Card& card = make_current(encoder);
  const auto& dispatches = plan.dispatches();
  if (dispatches.size() == 1) {
    add_to_graph(encoder, card, dispatches.front(), buffers);
    return keep_temporaries(encoder, buffers);
  }
  // A graph would start only once all of it was built. So send off what MLX has gathered, and
  // launch behind it on the same stream.
  encoder.commit();
  for (const plan::Dispatch& dispatch : dispatches) {
    cuda::launch(card, encoder.stream(), dispatch, parameter_of(dispatch, buffers));
  }
  keep_temporaries(encoder, buffers);
  // MLX counts its own commits to keep the host from running far ahead and holding every buffer.
  mx::scheduler::notify_new_task(stream);
  encoder.add_completed_handler([stream] { mx::scheduler::notify_task_completion(stream); });
}

}  // namespace mlx_cholesky::executor
