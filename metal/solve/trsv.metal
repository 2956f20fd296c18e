// One step of L x = b for a vector, as solve/sweep.h has it. L is read once.
//
// Budget: 6 KB of threadgroup memory.

#include "solve/sweep.h"

namespace chol {

struct TrsvArguments {
  Batch batch;
  View l;   // [L10 L11]
  View x0;  // the step before's result
  View b1;
  View x1;  // takes its place
  bool unit_diagonal;
};

// A lane has one row of b1, and a quarter of the sums of its patches' four rows.
struct VectorSums {
  enum : int { kWidth = 1 };

  float value;
  float sums[4];

  METAL_FUNC void add(const thread Patch& l, const threadgroup float* x, Place at) thread {
    float known[4];
    read_row<4>(known, x + at.col);
    UNROLL
    for (int i = 0; i < 16; ++i)
      sums[i % 4] = fma(l.entries[i % 4][i / 4], known[i / 4], sums[i % 4]);
  }

  // The quarters meet in `quarters`, which has four floats for each row, `pitch` apart.
  METAL_FUNC void subtract(threadgroup float* quarters, int pitch, Place at, int lane) thread {
    UNROLL
    for (int i = 0; i < 4; ++i) quarters[(at.row + i) * pitch + at.col / 4] = sums[i];
    simdgroup_barrier(mem_flags::mem_threadgroup);
    read_row<4>(sums, quarters + lane * pitch);
    value -= (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  METAL_FUNC void solve(threadgroup float* block, threadgroup float* x, float reciprocal, Place at,
                        int lane) thread {
    subtract(block + kBlock, kPitch, at, lane);
    float row[kBlock];
    read_row<kBlock>(row, block + lane * kPitch);
    value = solve_vector<kBlock>(row, reciprocal, value, kBlock, lane);
    x[lane] = value;
  }
};

template <Layout Of>
METAL_FUNC void trsv(const device float* l, const device float* b1, device float* x,
                     const constant TrsvArguments& p, uint3 group, threadgroup float* stage,
                     int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const int top = int(group.x) * kSweepRows + simdgroup * kBlock;
  // Neighbouring lanes load neighbouring patches.
  const Place at =
      is_by_columns(Of) ? Place{lane % 8 * 4, lane / 8 * 4} : Place{lane / 4 * 4, lane % 4 * 4};
  VectorSums sums = {};
  sums.value = get(line_of(open_input(b1, x, p.batch, p.b1, matrix), top + lane), 0);
  sweep(sums, open_input(l, x, p.batch, p.l, matrix, Of), open_window(x, p.batch, p.x0, matrix),
        top, at, p.unit_diagonal, stage, simdgroup, lane);
  if (group.x > 0) sums.subtract(stage + simdgroup * kLanes * 4, 4, at, lane);
  put(x, line_of(open_window(x, p.batch, p.x1, matrix), top + lane), 0, sums.value);
}

}  // namespace chol

KERNEL(trsv<{kRows, kColumns, kReversedRows, kReversedColumns, kStrided}>, kSweepRows,
       kBlockFloats + kSolutionPitch);
