// A compiled Metal source and the signatures of its kernels. kernel_table.py writes the instance.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "runtime/intrinsics.h"

namespace emulator {

inline constexpr int kMaxBuffers = 31;
inline constexpr unsigned kMaxThreads = 1024;

struct BufferArgument {
  const char* name;  // Null where the kernel has no argument at this index.
  size_t bytes;      // The size of a parameter passed by reference; 0 for a pointer.
};

struct Kernel {
  const char* name;
  unsigned max_threads;
  BufferArgument buffers[kMaxBuffers];
  void (*run)(void* const* buffers);  // Runs one thread.
};

struct Library {
  const char* source;
  const Kernel* kernels;  // Ends with a kernel that has no name.
};

extern const Library kLibrary;

// The attribute of a kernel argument. Zero and above stand for [[buffer(n)]].
enum Attribute {
  threadgroup_position_in_grid = -1,
  threadgroups_per_grid = -2,
  thread_index_in_threadgroup = -3,
  simdgroup_index_in_threadgroup = -4,
  thread_index_in_simdgroup = -5,
};

template <typename T, int attribute>
T argument(void* const* buffers, const Position& at) {
  if constexpr (attribute >= 0 && std::is_reference_v<T>) {
    return *static_cast<std::remove_reference_t<T>*>(buffers[attribute]);
  } else if constexpr (attribute >= 0) {
    return static_cast<T>(buffers[attribute]);
  } else if constexpr (attribute == threadgroup_position_in_grid) {
    return T(at.group[0], at.group[1], at.group[2]);
  } else if constexpr (attribute == threadgroups_per_grid) {
    return T(at.grid[0], at.grid[1], at.grid[2]);
  } else if constexpr (attribute == thread_index_in_threadgroup) {
    return T(at.index);
  } else if constexpr (attribute == simdgroup_index_in_threadgroup) {
    return T(at.index / kLanes);
  } else {
    return T(at.index % kLanes);
  }
}

// Types come from the compiler; only names and attributes are read from the text.
template <auto function, int... attributes>
struct Signature;

template <typename... Ts, void (*function)(Ts...), int... attributes>
struct Signature<function, attributes...> {
  static void run([[maybe_unused]] void* const* buffers) {
    [[maybe_unused]] const Position at = position();
    function(argument<Ts, attributes>(buffers, at)...);
  }

  template <typename... Names>
  static constexpr Kernel describe(const char* name, unsigned max_threads, Names... names) {
    Kernel result{name, max_threads, {}, run};
    [[maybe_unused]] const auto add = [&](int index, BufferArgument buffer) {
      if (index >= 0) result.buffers[index] = buffer;
    };
    (add(attributes, {names, std::is_reference_v<Ts> ? sizeof(Ts) : 0}), ...);
    return result;
  }
};

}  // namespace emulator
