// What the planner and the kernels of src/cuda/hopper share.
#pragma once

#include "metal/params.h"

namespace mlx_cholesky::plan::hopper {

// A slab is 64 rows of an operand, 128 bytes deep, in a high and a low half.
inline constexpr int kSlabRows = 64;
inline constexpr int kRowBytes = 128;
inline constexpr int kSlabBytes = 2 * kSlabRows * kRowBytes;
inline constexpr int kSwizzleBytes = 8 * kRowBytes;  // the pattern's period, and so its alignment

inline constexpr int kWideTile = 2 * kSlabRows;
inline constexpr int kWorkerWarps = 8;
inline constexpr int kProductThreads = (kWorkerWarps + 1) * chol::kLanes;
inline constexpr int kProductStages = 3;  // all that fit a multiprocessor
inline constexpr int kStageBytes = 4 * kSlabBytes;
inline constexpr int kPanelBytes = 4 * kSlabBytes;

// The slabs of a batch of operands, at the start of the scratch buffer.
struct Slabs {
  long first;
  long per_matrix;  // zero if the batch shares one operand
  int rows;
  int depth;
};

// Where the rest of a factorization's scratch lies, in bytes.
struct FactorScratch {
  long pivots;
  long units;
  long counters;     // progress for each row of tiles, then a ticket counter for each strip
  long padded_rows;  // of the pivots and the units, for each matrix
};

struct PrepareArguments {
  chol::Batch batch;
  chol::View a;
  chol::BufferNumber scratch;
  FactorScratch layout;
  long counter_count;
};

struct PanelArguments {
  chol::Batch batch;
  chol::Factoring factoring;
  chol::View a;
  chol::View l;
  chol::BufferNumber scratch;
  FactorScratch layout;
  Slabs slabs;  // of the strip, from its second row of tiles down
  int strip;    // its number
  int tiles;    // on a side of the matrix
  int first;    // the strip's columns of tiles
  int last;
};

// C = S + sign A B^T, where A and B are read from their slabs and their views give only triangles.
struct ProductArguments {
  chol::Batch batch;
  chol::View a;
  chol::View b;
  chol::View s;
  chol::View c;
  chol::View info;  // read only in a retry
  chol::BufferNumber scratch;
  Slabs a_slabs;
  Slabs b_slabs;
  // fp16: where the scale of each row of A, which is B, is undone. Padded to whole tiles.
  long units;
  long padded_rows;
  float sign;
  bool mirrored;
  bool lower_tiles_only;
  int tiles_per_matrix;
  int multiprocessors;
};

struct SplitArguments {
  chol::Batch batch;
  chol::View a;
  chol::View b;
  chol::BufferNumber scratch;
  Slabs a_slabs;
  Slabs b_slabs;
  long a_tiles;
  long b_tiles;
};

}  // namespace mlx_cholesky::plan::hopper
