// The lanes of a simdgroup form a ring. Each runs up to the next collective operation, leaves its
// operands and jumps to its neighbour; the last one computes the result and jumps to the first.
// The ring is left only at a threadgroup barrier or at the kernel's end. Then the next simdgroup
// runs.
#include "runtime/threads.h"

#include <cstring>
#include <numeric>
#include <random>
#include <stdexcept>

#include "runtime/flush_denormals.h"
#include "runtime/order.h"

namespace emulator {

alignas(64) char stacks[kMaxThreads * kStackBytes];

namespace {

namespace fibers = boost::context::detail;

enum class Step { kReturn, kThreadgroupBarrier, kSimdgroupBarrier, kShuffle, kProduct, kReduction };

struct Stop {
  Step step;
  int line;
  int fences;
  bool operator==(const Stop&) const = default;
};

struct Thread {
  fibers::fcontext_t context;
  uint64_t result;  // Of the last collective operation.
  uint32_t trail;   // A hash of the lines given to pass().
  unsigned index;
  int line;  // The last one at which the emulator saw the thread.
};

struct State {
  const Launch* launch;
  std::array<unsigned, 3> group;
  Thread threads[kMaxThreads];
  Thread host;
  Thread* running;
  std::string report;

  // Where the running simdgroup's first lane stopped, and so where the others must.
  Stop stop;
  uint32_t trail;

  uint32_t values[kLanes];
  unsigned sources[kLanes];
  uint32_t (*combine)(uint32_t, uint32_t);
  uint64_t multiply_adds;
  alignas(32) float a[8][8], b[8][8], c[8][8];
} state;

// Where each lane's pair lies in a row-major 8x8 matrix, in bytes.
constexpr auto kPairOffsets = [] {
  std::array<uint8_t, kLanes> offsets{};
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    offsets[lane] = sizeof(float) * (8 * fragment_row(lane) + fragment_column(lane));
  }
  return offsets;
}();

char* pair_in(float (&matrix)[8][8], unsigned lane) {
  return reinterpret_cast<char*>(matrix) + kPairOffsets[lane];
}

std::string describe(Stop stop) {
  constexpr const char* kNames[] = {"the kernel's end",    "a threadgroup_barrier",
                                    "a simdgroup_barrier", "a shuffle",
                                    "a matrix product",    "a reduction"};
  const std::string name = kNames[static_cast<int>(stop.step)];
  return stop.step == Step::kReturn ? name : name + " on line " + std::to_string(stop.line);
}

std::string locate(const std::string& what, const Thread& thread) {
  using std::to_string;
  const auto [x, y, z] = state.group;
  return "[emulator] " + what + ": kernel " + state.launch->kernel->name + ", threadgroup (" +
         to_string(x) + ", " + to_string(y) + ", " + to_string(z) + "), thread " +
         to_string(thread.index) +
         (thread.line ? ", last seen on line " + to_string(thread.line) : "");
}

[[noreturn, gnu::noinline]] void lanes_diverged(Step step, int line, int fences) {
  const Stop stop{step, line, fences};
  fault("divergent simdgroup: " +
        (stop == state.stop ? "this lane and lane 0 passed different simdgroup operations"
                            : "this lane reached " + describe(stop) + ", but lane 0 reached " +
                                  describe(state.stop)));
}

[[noreturn, gnu::noinline]] void no_such_lane(unsigned source) {
  fault("shuffle from lane " + std::to_string(source) + ", which does not exist");
}

[[gnu::always_inline]] inline Handoff switch_to(Thread* next) {
  Thread* previous = std::exchange(state.running, next);
  order.set_thread(next->index);
  return fibers::jump_fcontext(next->context, previous);
}

[[gnu::noinline]] void multiply(Thread* lanes) {
  using Row [[gnu::vector_size(32), gnu::may_alias]] = float;
  state.multiply_adds += 8 * 8 * 8;
  for (int i = 0; i < 8; ++i) {
    Row& sum = reinterpret_cast<Row&>(state.c[i]);
    for (int k = 0; k < 8; ++k) sum += state.a[i][k] * reinterpret_cast<Row&>(state.b[k]);
  }
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    std::memcpy(&lanes[lane].result, pair_in(state.c, lane), sizeof(Pair));
  }
}

[[gnu::noinline]] void shuffle(Thread* lanes) {
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    lanes[lane].result = state.values[state.sources[lane]];
  }
}

[[gnu::noinline]] void reduce(Thread* lanes) {
  for (unsigned distance = 1; distance < kLanes; distance *= 2) {
    for (unsigned lane = 0; lane < kLanes; lane += 2 * distance) {
      state.values[lane] = state.combine(state.values[lane], state.values[lane + distance]);
    }
  }
  for (unsigned lane = 0; lane < kLanes; ++lane) lanes[lane].result = state.values[0];
}

template <Step step>
[[gnu::always_inline]] inline Handoff join(int line, int fences = 0) {
  Thread* self = state.running;
  const unsigned lane = self->index % kLanes;
  if (lane == 0) {
    state.stop = {step, line, fences};
    state.trail = self->trail;
  } else if (state.stop != Stop{step, line, fences} || state.trail != self->trail) {
    lanes_diverged(step, line, fences);
  }
  self->line = line;

  Thread* next = self + 1;
  if (lane == kLanes - 1) {
    next = self - lane;
    if constexpr (step == Step::kProduct) {
      multiply(next);
    } else if constexpr (step == Step::kShuffle) {
      shuffle(next);
    } else if constexpr (step == Step::kReduction) {
      reduce(next);
    } else if constexpr (step == Step::kSimdgroupBarrier) {
      order.simdgroup_barrier(fences);
    } else {
      next = &state.host;
    }
  }
  return switch_to(next);
}

void thread_main(Handoff from) {
  resume(from);
  const auto buffers = state.launch->buffers;  // Instrumented code reads them, so they are private.
  state.launch->kernel->run(buffers.data());
  join<Step::kReturn>(0);
}

// Runs a simdgroup up to a threadgroup barrier or the kernel's end.
Stop run_simdgroup(unsigned first) {
  order.resume_simdgroup();
  state.running = &state.host;
  resume(switch_to(&state.threads[first]));
  if (!state.report.empty()) throw std::runtime_error(std::exchange(state.report, {}));
  return state.stop;
}

void run_threadgroup() {
  const unsigned count = state.launch->threads;
  for (unsigned i = 0; i < count; ++i) {
    char* top = stacks + (i + 1) * kStackBytes;
    state.threads[i] = {fibers::make_fcontext(top, kStackBytes, thread_main), 0, 0, i, 0};
  }
  order.begin_threadgroup();
  while (true) {
    const Stop stop = run_simdgroup(0);
    for (unsigned first = kLanes; first < count; first += kLanes) {
      if (const Stop other = run_simdgroup(first); other != stop) {
        throw std::runtime_error(locate("divergent threadgroup: this simdgroup reached " +
                                            describe(other) + ", but simdgroup 0 reached " +
                                            describe(stop),
                                        state.threads[first]));
      }
    }
    if (stop.step == Step::kReturn) return;
    order.threadgroup_barrier(stop.fences);
  }
}

}  // namespace

void run(const Launch& launch) {
  const FlushDenormals flush;
  state.launch = &launch;

  // A GPU promises no order. Steps of a length coprime to the count visit each threadgroup once.
  static std::mt19937_64 random;
  const uint64_t width = launch.grid[0], height = launch.grid[1];
  const uint64_t count = width * height * launch.grid[2];
  uint64_t at = random() % count, stride = random() % count;
  while (std::gcd(stride, count) != 1) ++stride;

  for (uint64_t i = 0; i < count; ++i, at = (at + stride) % count) {
    state.group = {unsigned(at % width), unsigned(at / width % height),
                   unsigned(at / width / height)};
    run_threadgroup();
  }
}

void fault(std::string what) {
  state.report = locate(std::exchange(what, {}), *state.running);
  switch_to(&state.host);  // Kernels own nothing, so their fibers can be abandoned.
  __builtin_unreachable();
}

Position position() {
  const auto& [x, y, z] = state.group;
  const auto& [width, height, depth] = state.launch->grid;
  return {{x, y, z}, {width, height, depth}, state.running->index};
}

Handoff join_threadgroup_barrier(int fences, int line) {
  return join<Step::kThreadgroupBarrier>(line, fences);
}

Handoff join_simdgroup_barrier(int fences, int line) {
  return join<Step::kSimdgroupBarrier>(line, fences);
}

Handoff join_shuffle(uint32_t bits, unsigned source, int line) {
  if (source >= kLanes) no_such_lane(source);
  const unsigned lane = state.running->index % kLanes;
  state.values[lane] = bits;
  state.sources[lane] = source;
  return join<Step::kShuffle>(line);
}

Handoff join_reduction(uint32_t bits, uint32_t (*combine)(uint32_t, uint32_t), int line) {
  state.values[state.running->index % kLanes] = bits;
  state.combine = combine;
  return join<Step::kReduction>(line);
}

Handoff join_product(Pair a, Pair b, Pair c, int line) {
  const unsigned lane = state.running->index % kLanes;
  std::memcpy(pair_in(state.a, lane), &a, sizeof(Pair));
  std::memcpy(pair_in(state.b, lane), &b, sizeof(Pair));
  std::memcpy(pair_in(state.c, lane), &c, sizeof(Pair));
  return join<Step::kProduct>(line);
}

uint64_t resume(Handoff from) {
  static_cast<Thread*>(from.data)->context = from.fctx;
  return state.running->result;
}

void count_multiply_add() {
  ++state.multiply_adds;
}

// Those of every launch so far. Tests call this through ctypes.
extern "C" [[gnu::visibility("default")]] uint64_t emulator_multiply_adds() {
  return state.multiply_adds;
}

void pass(int line) {
  state.running->trail = state.running->trail * 0x9e3779b1u + line;
}

}  // namespace emulator
