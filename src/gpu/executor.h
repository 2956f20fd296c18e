// What a backend provides. Exactly one of the folders metal, cuda and none is compiled in.
#pragma once

#include <vector>

#include "mlx/array.h"
#include "mlx/stream.h"
#include "plan/plan.h"

namespace mlx_cholesky::executor {

namespace mx = mlx::core;

// An array, and where a kernel's pointer into it starts: at or just before its lowest address, so
// that no kernel indexes backwards from that pointer.
struct Buffer {
  mx::array array;
  int64_t start = 0;          // bytes from the array's first entry to that address: zero or less
  bool is_temporary = false;  // not in MLX's graph, so the executor must keep it alive
};

// The targets that the stream's device can run, the fastest last, each with that device's tuning.
std::vector<plan::Tuning> tunings(mx::Stream stream);

// Where the GPU finds the array's first entry.
uintptr_t address_of(const mx::array& array);

// Gives a row-contiguous array its memory, or throws.
void allocate(mx::array& array, mx::Stream stream);

// Compiles or loads a kernel, as its first use would, or throws.
void compile(const plan::Kernel& kernel, mx::Stream stream);

// Queues the plan on the stream. `buffers` has those that the plan numbers.
void run(const plan::Plan& plan, std::vector<Buffer>& buffers, mx::Stream stream);

}  // namespace mlx_cholesky::executor
