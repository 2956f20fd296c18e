// What the planner and the kernels of src/gpu/cuda/tensor_core share. Each kernel's file says what
// it takes its arguments for.
#pragma once

#include "metal/common/params.h"
#include "plan/tuning.h"

namespace mlx_cholesky::plan::tensor_core {

using chol::Batch;
using chol::BufferNumber;
using chol::kTile;
using chol::View;

// A tile of floats in shared memory, with four after each row.
inline constexpr int kTileBytes = kTile * (kTile + 4) * 4;

// A split tile is a tile as tensor cores take it: two fp16 halves of each entry, and a scale for
// each row.
inline constexpr int kHalvesBytes = kTile * kTile * 4;
inline constexpr int kScalesBytes = kTile * 4 + 16;
inline constexpr int kSplitTileBytes = kHalvesBytes + 384;  // a whole number of cache lines

// Columns that a thread eliminates at a time, which is the width of a tensor core's result.
inline constexpr int kStep = 8;

// The most shared memory that every GPU from compute capability 8.0 on gives a thread block.
inline constexpr int kMostSharedBytes = 99 * 1024;

// A panel has a consumer warp for every 16 rows of its tile, and a producer warp.
inline constexpr int kPanelThreads = chol::kTileThreads + chol::kLanes;
inline constexpr int kFactorPanelBytes = 70 * 1024;
inline constexpr int kSolvePanelBytes = 84 * 1024;

// A product's tiles are twice as tall. On Hopper it also has three idle warps, which give their
// registers to the consumers.
inline constexpr int kTallTile = 2 * kTile;

// The thread blocks of a cluster take tiles one under another, and share the split tiles of B.
struct ProductShape {
  int cols;  // of a tile
  int cluster;
  int stages;
  int threads;
  int shared_bytes;

  // A cluster's tiles are twice as tall as they are wide, so two make a square.
  constexpr int rows() const { return cluster * kTallTile; }
};

constexpr ProductShape product_shape(Target target) {
  if (target == Target::kHopper) return {kTallTile, 2, 3, 3 * chol::kTileThreads, 197 * 1024};
  return {kTile, 1, 2, 2 * chol::kTileThreads + chol::kLanes, kMostSharedBytes};
}

// The solve for few columns has a warp for each column, and a thread block for each group of rows.
inline constexpr int kVectorColumns = 8;
inline constexpr int kVectorRows = 2 * kTile;

// A matrix that one thread block factors is packed by steps of rows, each row with four floats of
// padding. This is where a step's rows start.
constexpr int packed_offset(int step) {
  return kStep * kStep / 2 * step * (step + 2);
}
inline constexpr int kLargestPacked = 160;
inline constexpr int kPackedExtraFloats = kStep * (kStep + 4) + kLargestPacked;

// The split tiles of a batch of operands, in the scratch buffer.
struct SplitTiles {
  long first;       // in bytes
  long per_matrix;  // zero if the batch shares one operand
  int rows;
  int depth;
};

// A flag for each tile of a trailing update's first columns, for the panel that runs beside it.
struct Updated {
  long first;  // which of the flags
  int cols;    // of tiles; zero if the panel waits for the whole update
};

struct SplitArguments {
  Batch batch;
  View a;
  View b;
  BufferNumber scratch;
  SplitTiles a_splits;
  SplitTiles b_splits;
  long a_count;
  long b_count;
  long flags;  // words to clear at the start of the scratch
  bool is_narrow;
};

struct ProductArguments {
  Batch batch;
  View a;
  View b;
  View s;
  View c;
  View info;  // empty, but in a retry
  BufferNumber scratch;
  SplitTiles a_splits;
  SplitTiles b_splits;
  int first;  // the columns of tiles of A and B that the split tiles hold
  int last;
  float sign;
  bool mirrored;
  bool lower_tiles_only;
  bool is_narrow;  // whether the split tiles are not wide; there is then an even number of them
  Updated updated;
  int tasks;  // for a cluster, in each matrix
  int clusters;
  Target target;
};

struct PartialsArguments {
  Batch batch;
  View a;
  View b;
  View partials;  // the first; each of the others lies below the last
  int depth;      // the columns of A and B in each
  Target target;
};

// What pivots.cuh keeps for each row of tiles.
inline constexpr long kRemainderBytes = 16 * chol::kTileThreads;

struct PivotsArguments {
  Batch batch;
  View a;
  BufferNumber scratch;
  long flags;   // words to clear at the start of the scratch
  long pivots;  // where they start, in bytes
  int tiles;
};

struct FactorPanelArguments {
  Batch batch;
  chol::Factoring factoring;
  View a;
  View l;
  BufferNumber scratch;
  long pivots;
  long divisors;
  long tickets;  // which of the flags counts them
  Updated updated;
  SplitTiles splits;  // of the strip, from its second row of tiles down
  int tiles;          // on a side of the matrix
  int first;          // the strip's columns of tiles
  int last;
  int shared_bytes;
  Target target;
};

// The views are transposed, so that X L^T = B.
struct SolvePanelArguments {
  Batch batch;
  View l;
  View b;
  View x;
  BufferNumber scratch;
  SplitTiles l_splits;  // from the second row of tiles down
  SplitTiles x_splits;
  int tiles;  // on a side of L
  bool unit_diagonal;
  Target target;
};

struct VectorsArguments {
  Batch batch;
  View l;
  View b;
  View x;
  BufferNumber scratch;
  int groups;  // of kVectorRows
  int passes;  // of kVectorColumns
  bool unit_diagonal;
};

struct PackedArguments {
  Batch batch;
  chol::Factoring factoring;
  View a;
  View l;
};

}  // namespace mlx_cholesky::plan::tensor_core
