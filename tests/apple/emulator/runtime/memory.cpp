// Kernels are compiled with -fsanitize=thread, which calls a hook before each access, and linked
// without the sanitizer's runtime. The hooks are at the end of this file.
#include "runtime/memory.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "runtime/threads.h"

namespace emulator {
namespace {

using std::to_string;

// Each threadgroup array has a slot of its own, with so much room on either side that an overrun
// cannot reach another array, and so that an address gives the array at once.
constexpr size_t kSlots = 32, kSlotBytes = 256 * 1024;
alignas(64) char arena[kSlots * kSlotBytes];
Cell arena_cells[kMaxThreadgroupBytes / kWordBytes];

struct ThreadgroupArray {
  int id;
  Region region;
} arrays[kSlots];
size_t array_count, array_bytes;

std::vector<Region> buffers;

bool holds(const Region& region, uintptr_t address, size_t bytes) {
  return address - region.begin < region.bytes && address + bytes <= region.begin + region.bytes;
}

const ThreadgroupArray* array_around(uintptr_t address) {
  const size_t slot = (address - reinterpret_cast<uintptr_t>(arena)) / kSlotBytes;
  return slot < kSlots ? &arrays[slot] : nullptr;
}

const Region* buffer_with(uintptr_t address, size_t bytes) {
  for (const Region& region : buffers) {
    if (holds(region, address, bytes)) return &region;
  }
  return nullptr;
}

std::string describe(const Region& region, uintptr_t address) {
  return "word " + to_string(intptr_t(address - region.begin) / intptr_t(kWordBytes)) + " of '" +
         region.name + "' (" + to_string(region.bytes / kWordBytes) + " words)";
}

[[noreturn, gnu::noinline]] void fault_at(const char* what, const Region& region,
                                          uintptr_t address) {
  fault(std::string(what) + " at " + describe(region, address));
}

[[noreturn, gnu::noinline]] void race(const char* kind, Stamp other, const Region& region,
                                      uintptr_t address) {
  const std::string where = std::string(kind) + " at " + describe(region, address);
  if (!order.in_this_dispatch(other)) fault("no barrier between dispatches: " + where);
  if (!order.in_this_threadgroup(other)) fault("race between threadgroups: " + where);
  fault("race within a threadgroup: " + where + " with " +
        (other & Order::kSeveralLanes ? "several lanes, among them " : "") + "thread " +
        to_string(other & Order::kThreadBits));
}

// Constants at program scope.
bool is_program_data(uintptr_t address) {
  Dl_info theirs, ours;
  return dladdr(reinterpret_cast<void*>(address), &theirs) && dladdr(arena, &ours) &&
         theirs.dli_fbase == ours.dli_fbase;
}

[[gnu::noinline]] void outside_regions(uintptr_t address, bool write) {
  const char* what = write ? "out-of-bounds write" : "out-of-bounds read";
  if (const auto* array = array_around(address)) fault_at(what, array->region, address);
  if (!write && is_program_data(address)) return;
  const auto distance = [&](const Region& region) {
    return address < region.begin ? region.begin - address
                                  : address - std::min(address, region.begin + region.bytes);
  };
  if (buffers.empty()) fault(what);
  fault_at(what, *std::ranges::min_element(buffers, {}, distance), address);
}

template <int space, bool write>
[[gnu::always_inline]] inline void record(const Region& region, uintptr_t address, size_t bytes) {
  Cell* cell = region.cells + (address - region.origin) / kWordBytes;
  for (size_t done = 0; done < bytes; done += kWordBytes, ++cell) {
    const uintptr_t word = address + done;
    const bool written =
        space == kDeviceFence ? cell->write != 0 : order.in_this_threadgroup(cell->write);
    if (!written) {
      if (!write && !region.initialised) fault_at("uninitialised read", region, word);
    } else if (!order.sees<space>(cell->write)) {
      race(write ? "write after write" : "read after write", cell->write, region, word);
    }
    if constexpr (write) {
      if (!order.follows<space>(cell->read)) race("write after read", cell->read, region, word);
      cell->write = order.stamp();
    } else {
      order.add_reader<space>(cell->read);
    }
  }
}

template <bool write>
[[gnu::always_inline]] inline void access(const void* pointer, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (is_private(address)) return;
  if (const auto* array = array_around(address)) {
    if (!holds(array->region, address, bytes)) return outside_regions(address, write);
    return record<kThreadgroupFence, write>(array->region, address, bytes);
  }
  const Region* region = buffer_with(address, bytes);
  if (!region) return outside_regions(address, write);
  if (write && !region->writable) fault_at("write to an input", *region, address);
  if (region->cells) record<kDeviceFence, write>(*region, address, bytes);
}

// Arrays hold nothing wider than a float, so only an `alignas` makes so wide an aligned access.
template <bool write, size_t bytes>
[[gnu::always_inline]] inline void aligned_access(const void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if constexpr (bytes == 16) {
    const Region* buffer = buffer_with(address, bytes);
    if (!buffer || buffer->cells) check_alignment(address, bytes);
  }
  access<write>(pointer, bytes);
}

}  // namespace

void set_regions(std::vector<Region> regions) {
  // Where an input and an output overlap, an address must find the output.
  std::ranges::stable_partition(regions, &Region::writable);
  buffers = std::move(regions);
  std::fill_n(arrays, array_count, ThreadgroupArray{});
  array_count = array_bytes = 0;
}

void* threadgroup_array(int id, const char* name, size_t bytes) {
  for (size_t i = 0; i < array_count; ++i) {
    if (arrays[i].id == id) return reinterpret_cast<void*>(arrays[i].region.begin);
  }
  const size_t offset = array_bytes;
  array_bytes += (bytes + 15) / 16 * 16;
  if (array_bytes > kMaxThreadgroupBytes) {
    fault("over 32 KB of threadgroup memory: " + to_string(array_bytes) + " bytes with " + name);
  }
  if (array_count == kSlots) fault("more threadgroup arrays than the emulator has room for");
  char* data = arena + array_count * kSlotBytes + kSlotBytes / 2 + offset;
  std::memset(data, kPoisonByte, bytes);
  const auto begin = reinterpret_cast<uintptr_t>(data);
  arrays[array_count++] = {id, {name, begin, begin, bytes, arena_cells + offset / kWordBytes}};
  return data;
}

void check_alignment(uintptr_t address, size_t alignment) {
  if (is_private(address)) return;
  const auto* array = array_around(address);
  const Region* region = array ? &array->region : buffer_with(address, 1);
  if (region && (address - region->origin + region->skew) % alignment != 0) {
    fault_at("misaligned vector access", *region, address);
  }
}

void no_such_component(int index) {
  fault("out-of-bounds vector index " + to_string(index));
}

// The names and signatures are the compilers'.
extern "C" {

#define DEFINE_HOOKS(bytes)                     \
  void __tsan_read##bytes(void* p) {            \
    aligned_access<false, bytes>(p);            \
  }                                             \
  void __tsan_write##bytes(void* p) {           \
    aligned_access<true, bytes>(p);             \
  }                                             \
  void __tsan_unaligned_read##bytes(void* p) {  \
    access<false>(p, bytes);                    \
  }                                             \
  void __tsan_unaligned_write##bytes(void* p) { \
    access<true>(p, bytes);                     \
  }
DEFINE_HOOKS(1)
DEFINE_HOOKS(2)
DEFINE_HOOKS(4)
DEFINE_HOOKS(8)
DEFINE_HOOKS(16)
#undef DEFINE_HOOKS

void __tsan_read_range(void* p, size_t bytes) {
  access<false>(p, bytes);
}
void __tsan_write_range(void* p, size_t bytes) {
  access<true>(p, bytes);
}

void* __tsan_memmove(void* to, const void* from, size_t bytes) {
  access<false>(from, bytes);
  access<true>(to, bytes);
  return std::memmove(to, from, bytes);
}
void* __tsan_memcpy(void* to, const void* from, size_t bytes) {
  return __tsan_memmove(to, from, bytes);
}
void* __tsan_memset(void* to, int value, size_t bytes) {
  access<true>(to, bytes);
  return std::memset(to, value, bytes);
}

void __tsan_init() {}

// From -fsanitize=bounds, which also sees a thread's own arrays, and integer-divide-by-zero.
struct SourceLocation {
  const char* file;
  uint32_t line, column;
};
void __ubsan_handle_out_of_bounds_abort(const SourceLocation* at, uintptr_t) {
  fault("out-of-bounds array index on line " + to_string(at->line));
}
void __ubsan_handle_divrem_overflow_abort(const SourceLocation* at, uintptr_t, uintptr_t) {
  fault("integer division by zero on line " + to_string(at->line));
}

}  // extern "C"

}  // namespace emulator
