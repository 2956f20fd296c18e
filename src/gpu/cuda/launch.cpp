#include "gpu/cuda/launch.h"

#include <optional>
#include <stdexcept>
#include <string>

#include "plan/routes.h"

namespace mlx_cholesky::cuda {

namespace {

std::map<std::string_view, const void*>& functions() {
  static std::map<std::string_view, const void*> by_name;
  return by_name;
}

// A build has no code for some devices, and asking for it leaves an error behind.
std::optional<cudaFuncAttributes> attributes_of(std::string_view name) {
  cudaFuncAttributes attributes{};
  if (cudaFuncGetAttributes(&attributes, functions().at(name)) == cudaSuccess) return attributes;
  cudaGetLastError();
  return std::nullopt;
}

// Code that was compiled for an older device would not wait for the last launch.
bool may_start_early(const cudaFuncAttributes& attributes) {
  return attributes.ptxVersion >= 90;
}

}  // namespace

Registration::Registration(const char* name, const void* function) {
  functions().emplace(name, function);
}

Card::Card(int device) : targets_{plan::Target::kMetal} {
  int major = 0, minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
  check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, device));
  check(cudaDeviceGetAttribute(&shared_bytes_, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  const auto split = major < 8 ? std::nullopt : attributes_of("tensor_core_split");
  if (!split) return;
  ampere_starts_early_ = may_start_early(*split);
  targets_.push_back(plan::Target::kAmpere);
  if (major == 9 && minor == 0) targets_.push_back(plan::Target::kHopper);
}

Card& Card::of(int device) {
  static std::mutex mutex;
  static std::map<int, Card> known;
  const std::lock_guard lock(mutex);
  return known.try_emplace(device, device).first->second;
}

const Function& Card::function_of(const plan::Kernel& kernel) {
  const std::lock_guard lock(mutex_);
  if (const auto found = loaded_.find(&kernel); found != loaded_.end()) return found->second;
  Function function{};
  function.symbol = functions().at(kernel.name);
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, function.symbol));
  check(cudaGetFuncBySymbol(&function.handle, function.symbol));
  if (plan::route_of(kernel.target).has_tensor_cores) {
    check(cudaFuncSetAttribute(function.symbol, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               shared_bytes_ - static_cast<int>(attributes.sharedSizeBytes)));
  }
  function.starts_early = may_start_early(attributes);
  return loaded_.emplace(&kernel, function).first->second;
}

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("[mlx_cholesky] CUDA: ") + cudaGetErrorString(status));
}

void launch(Card& card, cudaStream_t stream, const plan::Dispatch& dispatch,
            const AnyLaunch& parameter) {
  const Function& function = card.function_of(*dispatch.kernel);
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;

  cudaLaunchConfig_t config{};
  config.gridDim = dim3(dispatch.grid[0], dispatch.grid[1], dispatch.grid[2]);
  config.blockDim = dim3(dispatch.kernel->threads);
  config.dynamicSmemBytes = dispatch.shared_bytes;
  config.stream = stream;
  config.attrs = &early;
  config.numAttrs = function.starts_early ? 1 : 0;
  void* arguments[] = {const_cast<AnyLaunch*>(&parameter)};
  check(cudaLaunchKernelExC(&config, function.symbol, arguments));
}

}  // namespace mlx_cholesky::cuda
