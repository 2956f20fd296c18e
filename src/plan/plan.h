// Plans: an operation on shapes and strides, as a list of dispatches that run one after another.
// Nothing in this folder knows of MLX or of any GPU's API.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <string>
#include <vector>

#include "plan/record.h"

namespace mlx_cholesky::plan {

inline constexpr int kMaxBindings = 8;
inline constexpr size_t kMaxArgumentBytes = 1024;

// An entry point, with its record's argument type erased.
struct Kernel : Variant {
  size_t argument_bytes;
  int64_t (*multiply_adds)(const void* arguments);
  mutable std::atomic<int64_t> launches = 0;
};

// Those that some plan can use.
std::vector<const Kernel*>& all_kernels();

template <typename Arguments>
int64_t count_multiply_adds(const void* bytes) {
  Arguments arguments;
  std::memcpy(&arguments, bytes, sizeof(Arguments));
  if constexpr (requires { Record<Arguments>::multiply_adds(arguments); }) {
    return Record<Arguments>::multiply_adds(arguments);
  }
  return 0;
}

template <typename Arguments>
inline const std::vector<const Kernel*> kKernelsOf = [] {
  std::vector<const Kernel*> kernels;
  for (const Variant& variant : kVariants<Arguments>) {
    kernels.push_back(new Kernel{variant, sizeof(Arguments), count_multiply_adds<Arguments>});
    all_kernels().push_back(kernels.back());
  }
  return kernels;
}();

struct Dispatch {
  const Kernel* kernel;
  std::array<uint32_t, 3> grid;
  int shared_bytes;
  int reads;  // the first so many of the buffers are only read
  int writes;
  std::array<BufferNumber, kMaxBindings> buffers;
  alignas(8) std::byte arguments[kMaxArgumentBytes];
};

// Memory that lasts as long as the plan runs, and may hold anything beforehand.
struct Scratch {
  std::string name;
  int64_t bytes;
};

class Plan {
 public:
  // The first input must never be written: it is bound to the arguments that a dispatch leaves
  // unused.
  Plan(const Tuning& tuning, int inputs, int outputs)
      : tuning_(tuning), inputs_(inputs), outputs_(outputs) {}

  const Tuning& tuning() const { return tuning_; }
  int inputs() const { return inputs_; }
  int outputs() const { return outputs_; }
  const std::vector<Scratch>& scratch() const { return scratch_; }
  const std::vector<Dispatch>& dispatches() const { return dispatches_; }

  // Requests of one name share a buffer, as large as the largest of them.
  BufferNumber add_scratch(const std::string& name, int64_t bytes);
  // A row-major matrix of 4-byte entries for each of the batch.
  View add_scratch(const std::string& name, const Batch& batch, int rows, int cols);

  template <typename Arguments>
  void add(Arguments arguments) {
    static_assert(sizeof(Arguments) <= kMaxArgumentBytes && alignof(Arguments) <= 8);
    using R = Record<Arguments>;
    Choices choices{};
    if constexpr (requires { R::variant(arguments); }) choices = R::variant(arguments);
    Dispatch& dispatch =
        start(choose(kKernelsOf<Arguments>, choices), R::bindings(arguments), R::grid(arguments));
    arguments.batch.grid_height = static_cast<int>(dispatch.grid[1]);
    std::memcpy(dispatch.arguments, &arguments, sizeof(Arguments));
  }

 private:
  static const Kernel& choose(const std::vector<const Kernel*>& variants, const Choices& choices);
  Dispatch& start(const Kernel& kernel, const Bindings& bindings, const Grid& grid);

  Tuning tuning_;
  int inputs_;
  int outputs_;
  std::vector<Scratch> scratch_;
  std::vector<Dispatch> dispatches_;
};

}  // namespace mlx_cholesky::plan
