// Records: what the planner knows of each kernel. A kernel is identified by its argument struct,
// which has a `batch`. kVariants lists its entry points, and its record specializes Record with:
//
//   static Bindings bindings(Arguments&);
//   static Grid grid(const Arguments&);
//   static int64_t multiply_adds(const Arguments&);   if it has any; padding and masked lanes count
//   static Choices variant(const Arguments&);         if it has several entry points
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "common/integers.h"
#include "metal/common/params.h"
#include "plan/tuning.h"

namespace mlx_cholesky::plan {

using chol::Batch;
using chol::BufferNumber;
using chol::View;

template <typename Arguments>
struct Record;

// The template arguments of an entry point: powers of two, or layouts. A dispatch takes the first
// entry point whose bits are all among those that `variant` gives.
using Choices = std::array<int, 6>;

struct Variant {
  const char* name;
  int threads;
  Choices choices;
  Target target = Target::kMetal;  // the first that has it
};

// The build writes those of metal/.
template <typename Arguments>
inline constexpr Variant kVariants[] = {{}};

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

// Tiles of the given size on or below the diagonal of a view at least as tall as it is wide.
constexpr int64_t lower_tiles(const View& view, int tile = chol::kTile) {
  const int64_t cols = ceil_div(view.cols, tile);
  return ceil_div(view.rows, tile) * cols - cols * (cols - 1) / 2;
}

}  // namespace mlx_cholesky::plan
