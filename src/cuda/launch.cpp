#include "cuda/launch.h"

#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

namespace mlx_cholesky::cuda {

namespace {

std::map<std::string_view, const void*>& functions() {
  static std::map<std::string_view, const void*> by_name;
  return by_name;
}

Card describe(int device) {
  Card card{};
  int major = 0, minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
  check(cudaDeviceGetAttribute(&card.multiprocessors, cudaDevAttrMultiProcessorCount, device));
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, functions().at("cholesky_fixup")));
  card.is_hopper = major == 9 && minor == 0 && attributes.ptxVersion == 90;
  return card;
}

}  // namespace

Registration::Registration(const char* name, const void* function) {
  functions().emplace(name, function);
}

const void* function_of(const plan::Kernel& kernel) {
  return functions().at(kernel.name);
}

const Card& card_of(int device) {
  static std::mutex mutex;
  static std::map<int, Card> known;
  const std::lock_guard lock(mutex);
  auto found = known.find(device);
  if (found == known.end()) found = known.emplace(device, describe(device)).first;
  return found->second;
}

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("[mlx_cholesky] CUDA: ") + cudaGetErrorString(status));
}

void launch(const Card& card, cudaStream_t stream, const plan::Dispatch& dispatch,
            const AnyLaunch& parameter) {
  const void* function = function_of(*dispatch.kernel);
  if (dispatch.shared_bytes > 0) {
    check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               dispatch.shared_bytes));
  }
  // On Hopper a kernel may be scheduled before the last one ends: see await_previous_launch.
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;

  cudaLaunchConfig_t config{};
  config.gridDim = dim3(dispatch.grid[0], dispatch.grid[1], dispatch.grid[2]);
  config.blockDim = dim3(dispatch.kernel->threads);
  config.dynamicSmemBytes = dispatch.shared_bytes;
  config.stream = stream;
  config.attrs = &early;
  config.numAttrs = card.is_hopper ? 1 : 0;
  void* arguments[] = {const_cast<AnyLaunch*>(&parameter)};
  check(cudaLaunchKernelExC(&config, function, arguments));
}

}  // namespace mlx_cholesky::cuda
