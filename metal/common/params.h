// What the host and all kernels share: sizes, and the parts from which each kernel builds its own
// arguments. This is both C++ and Metal, in which `long` has 64 bits.
//
// The guard is a macro because CUDA sees this text twice: here, and in the flattened source.
#ifndef MLX_CHOLESKY_PARAMS_H
#define MLX_CHOLESKY_PARAMS_H

namespace chol {

enum : int {
  kLanes = 32,          // threads in a simdgroup
  kBlock = kLanes,      // a block has one row per lane
  kTile = 2 * kBlock,   // a tile is 2 x 2 blocks, and one step of the factorization
  kTileSimdgroups = 4,  // one for each block of a tile
  kTileThreads = kTileSimdgroups * kLanes,
  // Columns in a step of a product. Shallow steps let several threadgroups share a core.
  kStepDepth = 16,
  // Where simdgroups share nothing, small threadgroups leave the least of a core's memory unused.
  kSmallSimdgroups = 2,
  kSmallThreads = kSmallSimdgroups * kLanes,
  kBatchAxes = 8,
};

// The solves' for a few columns.
enum : int {
  kSweepRows = 256,  // a thread for each
  kNarrowColumns = 16,
};

// The update's.
enum : int {
  // A threadgroup has a thread for each of these rows, and a dispatch finishes as many columns.
  kUpdateRows = 128,
  // Columns of L in threadgroup memory at a time. Twice as many would take 21 KB.
  kPanel = 16,
  // V is taken a chunk of columns at a time, which a thread holds in registers. The narrow chunk
  // is for a few vectors.
  kNarrowChunk = 4,
  kWideChunk = 16,
  kReflectorScalars = 4,  // what a reflector has beside a chunk's worth of floats
};

// What a kernel's variant may assume of a view. Each bit is a promise, and the planner takes the
// first variant whose promises hold. All but kStrided promise that a tile spans under 2^31 entries.
enum Layout : int {
  kStrided = 0,
  kRows = 1,     // neighbours in a row are neighbours in memory
  kColumns = 2,  // or else those in a column
  // The same, towards lower addresses. An upper triangle is solved in this order.
  kReversedRows = 4,
  kReversedColumns = 8,
  // No tile or block has an edge, and each of its lines starts at a multiple of 16 bytes.
  kWhole = 16,
  kWholeRows = kWhole | kRows,
  kWholeColumns = kWhole | kColumns,
};

// A plan numbers its inputs, then its outputs, then its scratch.
typedef int BufferNumber;

struct Batch {
  long count;  // under 2^32, if there are several axes
  long shape[kBatchAxes];
  int axes;
  int grid_height;  // the batch is spread over the grid's y and z
};

// A batch of matrices inside a buffer. Offsets and strides count entries.
struct View {
  long offset;
  long row_stride;
  long col_stride;
  long batch_strides[kBatchAxes];
  int rows;
  int cols;
  // Entry (i, i + diagonal) is on the diagonal. Where `below` or `above` is false, the entries on
  // that side count as zero whatever they hold, and zeros are what is written there.
  int diagonal;
  BufferNumber buffer;
  bool below;
  bool above;
  // Metal's buffer arguments may not alias. So a view that lies in the kernel's first written
  // buffer is read through that argument, and its own is left unused.
  bool in_output;
  // Whether entry 0 of the buffer lies at a multiple of 16 bytes. Memory that MLX has borrowed from
  // NumPy may not.
  bool is_aligned;
};

// How metal/unused cuts each matrix of a batch into patches.
struct Patches {
  int rows;  // of a patch
  int log_cols;
  int down;  // patches in a matrix
  int across;
  int log_width;  // lanes for a patch
};

// The last pivot counts as zero, and not as failed, within `fraction` times `entry` of zero.
struct Slack {
  View entry;  // the last of the diagonal, or empty if there is no slack
  float fraction;
};

// What a factorization's kernels know of the whole.
struct Factoring {
  Slack slack;
  int order;  // rows of the whole matrix
  BufferNumber info;
  bool retry;  // whether matrices with an info of zero are left as they are
};

// How a kernel that factors whole matrices by itself ends: with info or, if there is a jitter, with
// the float that it added to the diagonal.
struct Outcome {
  Slack slack;
  View jitter;
  int tries;  // after the first
  BufferNumber buffer;
  bool is_unwanted;  // then nothing is written, which saves allocating it
};

}  // namespace chol

#endif
