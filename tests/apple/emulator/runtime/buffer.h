// What the emulator knows about one of MLX's allocations.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "mlx/array.h"
#include "runtime/memory.h"

namespace emulator {

struct Buffer {
  // The record of `a`'s allocation, made on first sight.
  static std::shared_ptr<Buffer> of(const mlx::core::array& a);

  // The first binding tells whether the allocation holds values, or is for a kernel to fill.
  void bind(const mlx::core::array& a, bool output);

  // The allocation as a GPU would find it, or null if it has been freed.
  std::shared_ptr<void> acquire();

  // The words' histories, from the origin up to at least byte `end`.
  Cell* history(size_t end);

  // Weak, because MLX's command buffers do not retain what is bound to them.
  std::weak_ptr<mlx::core::array::Data> data;
  char* origin;
  size_t bytes = 0;  // How many to poison before the first dispatch.
  std::vector<Cell> cells;

  // Set while encoding.
  std::atomic<bool> bound = false;
  bool initialised = false;
  bool scratch = false;            // No array in MLX's graph holds it.
  std::atomic<bool> kept = false;  // add_temporary was given it.

  // Set on the stream.
  bool used = false;    // A dispatch has run with it.
  bool spoilt = false;  // A dispatch that had it as an output ended in a fault.
};

// Bytes from the last multiple of 16 to where the GPU would find this allocation.
unsigned skew_of(const void* origin);

}  // namespace emulator
