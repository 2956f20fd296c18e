// The stand-in for MLX's Metal device. All kernels were compiled when the emulator was built.
#include "mlx/backend/metal/device.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <sstream>
#include <stdexcept>

#include "runtime/encoder.h"

uint64_t MTL::Buffer::gpuAddress() const {
  return emulator::skew_of(mlx::core::allocator::Buffer(const_cast<Buffer*>(this)).raw_ptr());
}

NS::UInteger MTL::ComputePipelineState::maxTotalThreadsPerThreadgroup() const {
  return emulated->max_threads;
}

NS::UInteger MTL::ComputePipelineState::threadExecutionWidth() const {
  return emulator::kLanes;
}

namespace mlx::core::metal {
namespace {

std::mutex cache_mutex;
std::map<std::string, MTL::Library> libraries;
std::map<const MTL::Library*, std::string> sources;
std::map<std::pair<MTL::Library*, std::string>, MTL::ComputePipelineState> pipelines;

// Whether the emulator compiled each line of a text.
bool was_compiled(const std::string& text) {
  const auto lines_of = [](const std::string& whole) {
    std::set<std::string> lines;
    std::istringstream stream(whole);
    for (std::string line; std::getline(stream, line);) lines.insert(line);
    return lines;
  };
  static const auto compiled = lines_of(emulator::kLibrary.source);
  return std::ranges::includes(compiled, lines_of(text));
}

}  // namespace

MTL::Library* Device::get_library(const std::string& name,
                                  const std::function<std::string(void)>& builder) {
  const std::lock_guard lock(cache_mutex);
  if (libraries.contains(name)) return &libraries[name];
  const std::string source = builder();
  if (!was_compiled(source)) {
    throw std::runtime_error("[emulator] the source of library " + name +
                             " is not the text that the emulator compiled");
  }
  sources[&libraries[name]] = source;
  return &libraries[name];
}

MTL::ComputePipelineState* Device::get_kernel(const std::string& base_name, MTL::Library* mtl_lib,
                                              const std::string& hash_name,
                                              const MTLFCList& func_consts,
                                              const std::vector<MTL::Function*>& linked_functions) {
  if (!func_consts.empty() || !linked_functions.empty()) {
    throw std::runtime_error("[emulator] function constants and linked functions are not emulated");
  }
  const std::lock_guard lock(cache_mutex);
  const std::pair key(mtl_lib, hash_name.empty() ? base_name : hash_name);
  if (const auto found = pipelines.find(key); found != pipelines.end()) return &found->second;
  for (const auto* kernel = emulator::kLibrary.kernels; kernel->name; ++kernel) {
    if (kernel->name == base_name && sources[mtl_lib].find(base_name + "(") != std::string::npos)
      return &(pipelines[key] = {kernel});
  }
  throw std::runtime_error("[emulator] the source has no kernel " + base_name);
}

Device& device(mlx::core::Device) {
  static Device instance;
  return instance;
}

CommandEncoder& get_command_encoder(Stream s) {
  thread_local std::map<int, CommandEncoder> encoders;
  return encoders.try_emplace(s.index, s).first->second;
}

CommandEncoder::CommandEncoder(Stream stream)
    : encoder_(std::make_unique<emulator::Encoder>(stream)) {}

CommandEncoder::~CommandEncoder() = default;

CommandEncoder::ConcurrentContext::ConcurrentContext(CommandEncoder& enc) : enc(enc) {
  enc.encoder_->barriers().begin_concurrent();
}

CommandEncoder::ConcurrentContext::~ConcurrentContext() {
  enc.encoder_->barriers().end_concurrent();
}

void CommandEncoder::set_input_array(const array& a, int idx, int64_t offset) {
  encoder_->bind_array(a, idx, offset, /*output=*/false);
}

void CommandEncoder::set_output_array(array& a, int idx, int64_t offset) {
  encoder_->bind_array(a, idx, offset, /*output=*/true);
}

void CommandEncoder::copy_bytes(const void* data, size_t bytes, int idx) {
  encoder_->bind_bytes(data, bytes, idx);
}

void CommandEncoder::add_temporary(array arr) {
  encoder_->keep(std::move(arr));
}

void CommandEncoder::add_temporaries(std::vector<array> arrays) {
  for (array& arr : arrays) add_temporary(std::move(arr));
}

void CommandEncoder::set_compute_pipeline_state(MTL::ComputePipelineState* kernel) {
  encoder_->set_kernel(kernel->emulated);
}

void CommandEncoder::dispatch_threadgroups(MTL::Size grid_dims, MTL::Size group_dims) {
  encoder_->dispatch({grid_dims.width, grid_dims.height, grid_dims.depth},
                     {group_dims.width, group_dims.height, group_dims.depth});
}

void CommandEncoder::barrier() {
  encoder_->barriers().force();
}

}  // namespace mlx::core::metal
