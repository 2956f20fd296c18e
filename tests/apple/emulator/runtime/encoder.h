// Collects a dispatch's bindings, checks them against the kernel's signature and Metal's limits,
// and queues the dispatch on a CPU stream. Faults that show while encoding are thrown at once;
// the others are thrown on the stream, and MLX raises them where the result is awaited.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "mlx/stream.h"
#include "runtime/barriers.h"
#include "runtime/buffer.h"
#include "runtime/kernel.h"

namespace emulator {

inline constexpr size_t kMaxInlineBytes = 4096;

struct Binding {
  std::shared_ptr<Buffer> buffer;  // Null for inline bytes.
  std::vector<char> bytes;
  // In bytes from the buffer's origin: what the kernel is given, and the array's own extent.
  int64_t pointer = 0, begin = 0, end = 0;
  bool output = false;
};
using Bindings = std::array<std::optional<Binding>, kMaxBuffers>;

class Encoder {
 public:
  using Size = std::array<size_t, 3>;

  explicit Encoder(mlx::core::Stream stream) : stream_(stream) {}

  void set_kernel(const Kernel* kernel) { kernel_ = kernel; }
  void bind_array(const mlx::core::array& a, int index, int64_t offset, bool output);
  void bind_bytes(const void* data, size_t bytes, int index);
  void keep(mlx::core::array temporary);
  void dispatch(Size grid, Size threads);
  Barriers& barriers() { return barriers_; }

 private:
  [[noreturn]] void refuse(const std::string& what);
  std::optional<Binding>& slot(int index);
  void check_sizes(Size grid, Size threads);
  void check_bindings();

  mlx::core::Stream stream_;
  const Kernel* kernel_ = nullptr;
  Bindings bindings_;
  Barriers barriers_;
};

}  // namespace emulator
