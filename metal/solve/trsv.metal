// One step of L X = B for a vector or a few, as solve/sweep.h has it. A threadgroup takes Width
// columns, which would leave most of a simdgroup matrix empty.
//
// Budget: 14 KB of threadgroup memory.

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

// For each column, a lane has one row of B1, and a quarter of the sums of its patches' four rows.
template <int Width>
struct VectorSums {
  enum : int { kWidth = Width };

  float values[Width];
  float sums[Width][4];

  METAL_FUNC void add(const thread Patch& l, const threadgroup float* x, Place at) thread {
    UNROLL
    for (int col = 0; col < Width; ++col) {
      float known[4];
      read_row<4>(known, x + col * kSolutionPitch + at.col);
      UNROLL
      for (int i = 0; i < 16; ++i) {
        sums[col][i % 4] = fma(l.entries[i % 4][i / 4], known[i / 4], sums[col][i % 4]);
      }
    }
  }

  // The quarters meet in `quarters`, which has four floats for each row, `pitch` apart.
  METAL_FUNC void subtract(threadgroup float* quarters, int pitch, Place at, int lane) thread {
    UNROLL
    for (int col = 0; col < Width; ++col) {
      if (col > 0) simdgroup_barrier(mem_flags::mem_threadgroup);
      UNROLL
      for (int i = 0; i < 4; ++i) quarters[(at.row + i) * pitch + at.col / 4] = sums[col][i];
      simdgroup_barrier(mem_flags::mem_threadgroup);
      float four[4];
      read_row<4>(four, quarters + lane * pitch);
      values[col] -= (four[0] + four[1]) + (four[2] + four[3]);
      spread(sums[col], float4(0.0f, 0.0f, 0.0f, 0.0f));
    }
  }

  METAL_FUNC void solve(threadgroup float* block, threadgroup float* x, float reciprocal, Place at,
                        int lane) thread {
    subtract(block + kBlock, kPitch, at, lane);
    float row[kBlock];
    read_row<kBlock>(row, block + lane * kPitch);
    solve_vectors<kBlock, Width>(values, row, reciprocal, kBlock, lane);
    UNROLL
    for (int col = 0; col < Width; ++col) x[col * kSolutionPitch + lane] = values[col];
  }
};

template <int Width, Layout Of>
METAL_FUNC void trsv(const device float* l, const device float* b1, device float* x,
                     const constant TrsvArguments& p, uint3 group, threadgroup float* stage,
                     int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const uint across = Width == 1 ? 1 : uint(ceil_div(p.x1.cols, Width));
  const int left = int(group.x % across) * Width;
  const int top = int(group.x / across) * kSweepRows + simdgroup * kBlock;
  // Neighbouring lanes load neighbouring patches.
  const Place at =
      is_by_columns(Of) ? Place{lane % 8 * 4, lane / 8 * 4} : Place{lane / 4 * 4, lane % 4 * 4};
  VectorSums<Width> sums = {};
  const Window b = as_full(open_input(b1, x, p.batch, p.b1, matrix));
  get_each<Width, 2>(sums.values, line_of(corner(b, top, left), lane));
  sweep(sums, open_input(l, x, p.batch, p.l, matrix, Of),
        corner(open_window(x, p.batch, p.x0, matrix), 0, left), top, at, p.unit_diagonal, stage,
        simdgroup, lane);
  if (top >= kSweepRows) sums.subtract(stage + simdgroup * kLanes * 4, 4, at, lane);
  const Window result = corner(open_window(x, p.batch, p.x1, matrix), top, left);
  put_run<Width, 2>(x, line_of(result, lane), sums.values);
}

}  // namespace chol

KERNEL(trsv<1, {kRows, kColumns, kReversedRows, kReversedColumns, kStrided}>, kSweepRows,
       kDiagonalFloats + kSolutionPitch);
KERNEL(trsv<4, {kRows, kColumns, kReversedRows, kReversedColumns, kStrided}>, kSweepRows,
       kDiagonalFloats + 4 * kSolutionPitch);
