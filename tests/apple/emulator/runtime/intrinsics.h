// What a running kernel may ask of the emulator. Kernels are compiled with instrumentation and the
// emulator is not, so all of its state stays behind these calls.
//
// `line` is the caller's line in the flattened source. Threads have converged if their lines agree.
#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>
#include <cstdint>

namespace emulator {

inline constexpr unsigned kLanes = 32;

// Address spaces, as the bits of metal::mem_flags.
inline constexpr int kDeviceFence = 1;
inline constexpr int kThreadgroupFence = 2;

// One lane's share of an 8x8 matrix: two neighbours in a row, placed as on Apple's GPUs.
struct Pair {
  float first, second;
};
constexpr unsigned fragment_row(unsigned lane) {
  return lane / 16 * 4 + lane / 2 % 4;
}
constexpr unsigned fragment_column(unsigned lane) {
  return lane / 8 % 2 * 4 + lane % 2 * 2;
}

struct Position {
  unsigned group[3], grid[3], index;
};
Position position();

// A collective operation is two calls, `resume(join_...())`. The first ends in a jump to the next
// fiber, so no fiber ever returns through a frame that it entered before a switch. That would
// cost a mispredicted branch each time.
using Handoff = boost::context::detail::transfer_t;
Handoff join_threadgroup_barrier(int fences, int line);
Handoff join_simdgroup_barrier(int fences, int line);
Handoff join_shuffle(uint32_t bits, unsigned source, int line);
Handoff join_reduction(uint32_t bits, uint32_t (*combine)(uint32_t, uint32_t), int line);
Handoff join_product(Pair a, Pair b, Pair c, int line);
uint64_t resume(Handoff from);

// For operations that every lane must reach, but that exchange nothing. The next collective
// operation compares what the lanes have passed.
void pass(int line);

// The threadgroup's array for the declaration numbered `id`.
void* threadgroup_array(int id, const char* name, size_t bytes);

// Matrix products count themselves.
void count_multiply_add();

void check_alignment(uintptr_t address, size_t alignment);
[[noreturn]] void no_such_component(int index);

}  // namespace emulator
