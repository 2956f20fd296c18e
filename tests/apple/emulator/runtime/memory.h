// Checks every load and store that a kernel makes outside its thread's own variables.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/order.h"

namespace emulator {

inline constexpr size_t kMaxThreadgroupBytes = 32 * 1024;

// Fills memory that no thread has written. It is a huge finite float, 3.39e38: NaN would pass for
// the result of a failed factorization.
inline constexpr int kPoisonByte = 0x7f;

// The history of one 4-byte word.
struct Cell {
  Stamp write, read;
};
inline constexpr size_t kWordBytes = 4;

// Memory that a kernel may touch.
struct Region {
  const char* name = "";
  uintptr_t origin = 0;  // The start of the allocation.
  uintptr_t begin = 0;
  size_t bytes = 0;
  Cell* cells = nullptr;  // From the origin on. Null for bytes copied into the command buffer.
  bool writable = false;
  bool initialised = false;  // Whether it held values before any kernel wrote to it.
  unsigned skew = 0;         // See skew_of.
};

// Sets the device memory of the next launch, and frees the last one's threadgroup memory.
void set_regions(std::vector<Region> regions);

}  // namespace emulator
