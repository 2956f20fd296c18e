// Stands in for MLX's header of the same name, so that src/gpu/metal compiles unchanged without
// Metal. What is declared has the real signature; whatever is not emulated is left out.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "mlx/array.h"
#include "mlx/backend/metal/metal.h"
#include "mlx/device.h"
#include "mlx/stream.h"

namespace emulator {
struct Kernel;
class Encoder;
}  // namespace emulator

namespace NS {
using UInteger = std::uintptr_t;
}

namespace MTL {

enum DataType : NS::UInteger;
class Function;
class Library {};

// What an allocator's pointer stands for.
class Buffer {
 public:
  uint64_t gpuAddress() const;
};

struct Size {
  Size() = default;
  Size(NS::UInteger width, NS::UInteger height, NS::UInteger depth)
      : width(width), height(height), depth(depth) {}

  NS::UInteger width, height, depth;
};

class ComputePipelineState {
 public:
  NS::UInteger maxTotalThreadsPerThreadgroup() const;
  NS::UInteger threadExecutionWidth() const;

  const emulator::Kernel* emulated;
};

}  // namespace MTL

namespace mlx::core::metal {

using MTLFCList = std::vector<std::tuple<const void*, MTL::DataType, NS::UInteger>>;

class CommandEncoder {
 public:
  explicit CommandEncoder(Stream stream);
  ~CommandEncoder();

  CommandEncoder(const CommandEncoder&) = delete;
  CommandEncoder& operator=(const CommandEncoder&) = delete;

  struct ConcurrentContext {
    ConcurrentContext(CommandEncoder& enc);
    ~ConcurrentContext();

   private:
    CommandEncoder& enc;
  };

  void set_input_array(const array& a, int idx, int64_t offset = 0);
  void set_output_array(array& a, int idx, int64_t offset = 0);
  void add_temporary(array arr);
  void add_temporaries(std::vector<array> arrays);
  void dispatch_threadgroups(MTL::Size grid_dims, MTL::Size group_dims);
  void set_compute_pipeline_state(MTL::ComputePipelineState* kernel);

  template <typename T>
  void set_bytes(const T* v, int n, int idx) {
    copy_bytes(v, n * sizeof(T), idx);
  }

  template <typename T>
  void set_bytes(const T& v, int idx) {
    copy_bytes(&v, sizeof(T), idx);
  }

  ConcurrentContext start_concurrent() { return ConcurrentContext(*this); }
  void barrier();

 private:
  void copy_bytes(const void* data, size_t bytes, int idx);

  std::unique_ptr<emulator::Encoder> encoder_;
};

class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  MTL::Library* get_library(const std::string& name,
                            const std::function<std::string(void)>& builder);

  MTL::ComputePipelineState* get_kernel(const std::string& base_name, MTL::Library* mtl_lib,
                                        const std::string& hash_name = "",
                                        const MTLFCList& func_consts = {},
                                        const std::vector<MTL::Function*>& linked_functions = {});
};

Device& device(mlx::core::Device);
CommandEncoder& get_command_encoder(Stream s);

}  // namespace mlx::core::metal
