#include "runtime/encoder.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <limits>
#include <mutex>
#include <stdexcept>

#include "mlx/backend/cpu/encoder.h"
#include "runtime/threads.h"

namespace emulator {
namespace {

namespace mx = mlx::core;
using std::to_string;

[[noreturn]] void report(const std::string& what, const Kernel* kernel) {
  throw std::runtime_error("[emulator] " + what + ": kernel " +
                           (kernel ? kernel->name : "not set"));
}

std::string describe(const Kernel& kernel, int index) {
  return "buffer " + to_string(index) + " ('" + kernel.buffers[index].name + "')";
}

Region region_of(const char* name, Binding& binding) {
  if (!binding.buffer) {
    const auto begin = reinterpret_cast<uintptr_t>(binding.bytes.data());
    return {name, begin, begin, binding.bytes.size()};
  }
  Buffer& buffer = *binding.buffer;
  const auto origin = reinterpret_cast<uintptr_t>(buffer.origin);
  return {name,
          origin,
          origin + binding.begin,
          size_t(binding.end - binding.begin),
          buffer.history(binding.end),
          binding.output,
          buffer.initialised,
          skew_of(buffer.origin)};
}

struct Dispatch {
  using Allocations = std::array<std::shared_ptr<void>, kMaxBuffers>;

  Launch launch;
  Bindings bindings;
  int stream;
  bool after_barrier;

  void operator()() {
    // Outside the lock: waiting for scratch memory must not hold up other streams.
    Allocations allocations;
    for (int index = 0; index < kMaxBuffers; ++index) {
      if (Buffer* buffer = buffer_at(index)) allocations[index] = buffer->acquire();
    }

    static std::mutex gpu;
    const std::lock_guard lock(gpu);
    try {
      for (int index = 0; index < kMaxBuffers; ++index) {
        if (!buffer_at(index)) continue;
        // One fault gets one report. More would reach whoever uses the stream next.
        if (buffer_at(index)->spoilt) return spoil_outputs(allocations);
        if (!allocations[index]) {
          report(describe(*launch.kernel, index) + " was freed before the dispatch ran",
                 launch.kernel);
        }
      }
      run_checked();
    } catch (const std::exception& fault) {
      // NumPy drops an exception raised while it converts an array, and then takes the values.
      std::fprintf(stderr, "%s\n", fault.what());
      spoil_outputs(allocations);
      throw;
    }
  }

  Buffer* buffer_at(int index) const {
    return bindings[index] ? bindings[index]->buffer.get() : nullptr;
  }

  // After a fault no result may look right, even if the kernel had finished it.
  void spoil_outputs(const Allocations& allocations) {
    for (int index = 0; index < kMaxBuffers; ++index) {
      if (!bindings[index] || !bindings[index]->output) continue;
      const Binding& output = *bindings[index];
      output.buffer->spoilt = true;
      if (!allocations[index]) continue;
      std::memset(output.buffer->origin + output.begin, kPoisonByte, output.end - output.begin);
    }
  }

  void run_checked() {
    // A history moves when it grows, and two bindings may share one.
    for (auto& binding : bindings) {
      if (binding && binding->buffer) binding->buffer->history(binding->end);
    }
    std::vector<Region> regions;
    for (int index = 0; index < kMaxBuffers; ++index) {
      if (!bindings[index]) continue;
      regions.push_back(region_of(launch.kernel->buffers[index].name, *bindings[index]));
      launch.buffers[index] =
          reinterpret_cast<void*>(regions.back().origin + bindings[index]->pointer);
    }
    set_regions(std::move(regions));

    // MLX orders streams with events, which are no business of the encoder.
    static int last_stream = -1;
    order.begin_dispatch(std::exchange(last_stream, stream) != stream || after_barrier);
    run(launch);
  }
};

}  // namespace

void Encoder::refuse(const std::string& what) {
  bindings_ = {};
  report(what, kernel_);
}

std::optional<Binding>& Encoder::slot(int index) {
  if (index < 0 || index >= kMaxBuffers) {
    refuse("buffer index " + to_string(index) + " is not among Metal's 31");
  }
  return bindings_[index];
}

void Encoder::bind_array(const mx::array& a, int index, int64_t offset, bool output) {
  if (!a.data_shared_ptr()) refuse("buffer " + to_string(index) + " has not been allocated");
  Binding binding{Buffer::of(a), {}, a.offset() + offset, a.offset(), a.offset(), output};
  binding.buffer->bind(a, output);
  if (a.size() > 0) {
    const auto item = int64_t(a.itemsize());
    binding.end += item;
    for (size_t axis = 0; axis < a.ndim(); ++axis) {
      const int64_t span = (a.shape(axis) - 1) * a.strides()[axis] * item;
      (span < 0 ? binding.begin : binding.end) += span;
    }
  }
  barriers_.bind(a.buffer().ptr(), output);
  slot(index) = std::move(binding);
}

void Encoder::bind_bytes(const void* data, size_t bytes, int index) {
  if (bytes > kMaxInlineBytes) refuse("over 4 KB of inline bytes: " + to_string(bytes));
  const auto* first = static_cast<const char*>(data);
  slot(index) = Binding{nullptr, {first, first + bytes}};
}

void Encoder::keep(mx::array temporary) {
  if (temporary.data_shared_ptr()) Buffer::of(temporary)->kept = true;
  mx::cpu::get_command_encoder(stream_).add_temporary(std::move(temporary));
}

void Encoder::check_sizes(Size grid, Size threads) {
  for (const size_t groups : grid) {
    if (groups == 0 || groups > std::numeric_limits<uint32_t>::max()) {
      refuse("a grid axis of " + to_string(groups) + " threadgroups");
    }
  }
  const size_t count = threads[0] * threads[1] * threads[2];
  if (const size_t limit = std::min(kernel_->max_threads, kMaxThreads); count > limit) {
    refuse(to_string(count) + " threads in a threadgroup, over the limit of " + to_string(limit));
  }
  if (count == 0 || count % kLanes != 0) {
    refuse(to_string(count) + " threads in a threadgroup, which leaves a simdgroup incomplete");
  }
}

void Encoder::check_bindings() {
  for (int index = 0; index < kMaxBuffers; ++index) {
    const BufferArgument& argument = kernel_->buffers[index];
    auto& binding = bindings_[index];
    if (!argument.name) {
      binding.reset();  // Metal ignores it, though it has counted towards barriers.
      continue;
    }
    const std::string name = describe(*kernel_, index);
    // Metal would use an earlier dispatch's binding, and MLX would place no barrier for it.
    if (!binding) refuse(name + " was not bound for this dispatch");
    if (binding->buffer) {
      if (argument.bytes) refuse(name + " takes parameters, but was given an array");
      if (binding->pointer % int64_t(kWordBytes) != 0) refuse(name + " has a misaligned offset");
      if (binding->pointer < 0 || binding->pointer >= binding->end) {
        refuse(name + " has an offset outside its array");
      }
    } else if (argument.bytes && argument.bytes != binding->bytes.size()) {
      refuse(name + " takes " + to_string(argument.bytes) + " bytes of parameters, but was given " +
             to_string(binding->bytes.size()));
    }
  }
}

void Encoder::dispatch(Size grid, Size threads) {
  if (!kernel_) refuse("a dispatch without a pipeline");
  check_sizes(grid, threads);
  check_bindings();
  const Launch launch{kernel_,
                      {unsigned(grid[0]), unsigned(grid[1]), unsigned(grid[2])},
                      unsigned(threads[0] * threads[1] * threads[2])};
  mx::cpu::get_command_encoder(stream_).dispatch(
      Dispatch{launch, std::exchange(bindings_, {}), stream_.index, barriers_.dispatch()});
}

}  // namespace emulator
