// One step of L X = B for a few columns, as solve/sweep.h has it, on simdgroup matrices. A
// threadgroup takes 16 columns, and those that take the others share its rows of L in the cache.
//
// Budget: 26 KB of threadgroup memory.

#include "solve/sweep.h"

namespace chol {

struct TrsmNarrowArguments {
  Batch batch;
  View l;   // [L10 L11]
  View x0;  // the step before's result
  View b1;
  View x1;  // takes its place
  bool unit_diagonal;
};

using Fragment = mlx::steel::BaseMMAFrag<float, kSlice, kSlice>;

// A lane has its patches' four rows of B1, and in each a pair from every eight columns. The
// products are summed from zero, and meet B1 once.
struct NarrowSums {
  enum : int { kWidth = kNarrowColumns, kRun = 2 * kWidth / kSlice };

  float values[4][kRun];
  Fragment::frag_type sums[4][kRun / 2];

  // Slice s has every other column of the half block, from its column s on.
  METAL_FUNC void add(const thread Patch& l, const threadgroup float* x, Place at) thread {
    float2 known[kRun];
    UNROLL
    for (int j = 0; j < kRun; ++j) {
      const int col = at.col / 2 + run_column<kSlice>(j);
      known[j] =
          *reinterpret_cast<const threadgroup float2*>(x + col * kSolutionPitch + at.row / 2);
    }
    UNROLL
    for (int s = 0; s < 2; ++s) {
      UNROLL
      for (int i = 0; i < 2 * kRun; ++i) {
        const int row = i % 4, j = i / 4 * 2;
        Fragment::frag_type left, right;
        left[0] = l.entries[row][s];
        left[1] = l.entries[row][2 + s];
        right[0] = s == 0 ? known[j].x : known[j].y;
        right[1] = s == 0 ? known[j + 1].x : known[j + 1].y;
        Fragment::mma(sums[row][j / 2], left, right, sums[row][j / 2]);
      }
    }
  }

  METAL_FUNC void subtract() thread {
    UNROLL
    for (int i = 0; i < 4 * kRun; ++i) values[i % 4][i / 4] -= sums[i % 4][i / 8][i / 4 % 2];
  }

  // The columns change lanes through `x`, where the solution stays.
  METAL_FUNC void solve(threadgroup float* block, threadgroup float* x, float reciprocal, Place at,
                        int lane) thread {
    threadgroup float* mine = x + at.col / 2 * kSolutionPitch + at.row;
    block[lane * kPitch + kBlock] = reciprocal;
    subtract();
    UNROLL
    for (int j = 0; j < kRun; ++j) {
      const float four[4] = {values[0][j], values[1][j], values[2][j], values[3][j]};
      write_row<4>(mine + run_column<kSlice>(j) * kSolutionPitch, four);
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
    if (lane < kWidth) substitute_staged_row(x + lane * kSolutionPitch, block, kBlock);
    *this = NarrowSums{};
  }
};

template <Layout Of>
METAL_FUNC void trsm_narrow(const device float* l, const device float* b1, device float* x,
                            const constant TrsmNarrowArguments& p, uint3 group,
                            threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const uint across = uint(ceil_div(p.x1.cols, kNarrowColumns));
  const int left = int(group.x % across) * kNarrowColumns;
  const int top = int(group.x / across) * kSweepRows + simdgroup * kBlock;
  // A patch then has a simdgroup matrix's entries, if its rows and columns go in another order.
  const short2 own = Fragment::get_coord(static_cast<ushort>(lane));
  const Place at = {4 * own.y, 2 * own.x};

  NarrowSums sums = {};
  const Window b =
      corner(as_full(open_input(b1, x, p.batch, p.b1, matrix)), top + at.row, left + at.col / 2);
  UNROLL
  for (int i = 0; i < 4; ++i) get_each<NarrowSums::kRun, kSlice>(sums.values[i], line_of(b, i));
  sweep(sums, open_input(l, x, p.batch, p.l, matrix, Of),
        corner(open_window(x, p.batch, p.x0, matrix), 0, left), top, at, p.unit_diagonal, stage,
        simdgroup, lane);

  sums.subtract();
  const threadgroup float* solved =
      stage + kDiagonalFloats + at.col / 2 * kSolutionPitch + simdgroup * kBlock + at.row;
  const Window result =
      corner(open_window(x, p.batch, p.x1, matrix), top + at.row, left + at.col / 2);
  UNROLL
  for (int i = 0; i < 4; ++i) {
    UNROLL
    for (int j = 0; j < NarrowSums::kRun; ++j) {
      if (top < kSweepRows) sums.values[i][j] = solved[run_column<kSlice>(j) * kSolutionPitch + i];
    }
    put_run<NarrowSums::kRun, kSlice>(x, line_of(result, i), sums.values[i]);
  }
}

}  // namespace chol

KERNEL(trsm_narrow<{kRows, kColumns, kReversedRows, kReversedColumns, kStrided}>, kSweepRows,
       kDiagonalFloats + kNarrowColumns * kSolutionPitch);
