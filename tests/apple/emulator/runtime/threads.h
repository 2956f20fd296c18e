// Runs a dispatch: one threadgroup at a time, one fiber for each of its threads.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "runtime/kernel.h"

namespace emulator {

struct Launch {
  const Kernel* kernel = nullptr;
  std::array<unsigned, 3> grid{};
  unsigned threads = 0;
  std::array<void*, kMaxBuffers> buffers{};
};

// Throws std::runtime_error at the first fault. Only one launch may run at a time.
void run(const Launch& launch);

// Ends the launch from inside a kernel, with a report that names the kernel and the thread.
[[noreturn]] void fault(std::string what);

// Every fiber's stack lies in one block, so one comparison tells a private access from the rest.
// The odd size keeps the stacks' tops out of each other's cache sets.
inline constexpr size_t kStackBytes = 256 * 1024 + 448;
extern char stacks[kMaxThreads * kStackBytes];

inline bool is_private(uintptr_t address) {
  return address - reinterpret_cast<uintptr_t>(stacks) < sizeof(stacks);
}

}  // namespace emulator
