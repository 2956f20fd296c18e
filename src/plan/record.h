// Records: what the planner knows of each kernel. A kernel is identified by its argument struct,
// which has a `batch`, and its record specializes Record for that struct with:
//
//   static constexpr const char* kName;
//   static constexpr int kThreads;
//   static Bindings bindings(Arguments&);
//   static Grid grid(const Arguments&);
//   static int64_t multiply_adds(const Arguments&);   as executed: padding and masked lanes count
//
// The record of a kernel that is not portable also has `static constexpr Target kTarget`.
#pragma once

#include <cstdint>
#include <vector>

#include "metal/params.h"
#include "plan/tuning.h"

namespace mlx_cholesky::plan {

using chol::Batch;
using chol::BufferNumber;
using chol::View;

template <typename Arguments>
struct Record;

// A kernel's buffer arguments, in order: one for each view that it only reads, and then the buffers
// that it writes. An empty view needs no buffer.
struct Bindings {
  std::vector<View*> reads;
  std::vector<BufferNumber> writes;
};

struct Grid {
  int64_t groups;        // along x
  int64_t layers;        // over y and z: most often one for each matrix
  int shared_bytes = 0;  // CUDA's dynamic shared memory
};

constexpr int64_t pieces(int64_t size, int64_t piece) {
  return (size + piece - 1) / piece;
}

// Tiles of the given size on or below the diagonal of a view at least as tall as it is wide.
constexpr int64_t lower_tiles(const View& view, int tile = chol::kTile) {
  const int64_t cols = pieces(view.cols, tile);
  return pieces(view.rows, tile) * cols - cols * (cols - 1) / 2;
}

}  // namespace mlx_cholesky::plan
