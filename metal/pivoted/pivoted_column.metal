// Column j of a large pivoted factor, if a pivot q remains:
//   F(:, j) = (A(:, q) - F(:, first:j) F(q, first:j)^T) / root,
// where `a` already lacks F's columns before `first`. Rows that have been pivots keep their zero.
//
// Every threadgroup reads all the candidates and the pivot's row. It owns its block's rows of the
// column, of the diagonal and of the next candidates. The first owns the pivot and the rank.
//
// Budget: 1 KB of threadgroup memory.

#include "pivoted/pivot_blocks.h"

namespace chol {

// A simdgroup reads this many columns of each of its rows before it waits for any.
enum : int { kPivotDepth = 4 * kLanes };

struct PivotedColumnArguments {
  Batch batch;
  View a;
  View f;  // row-major
  BufferNumber pivots;
  BufferNumber rank;
  View diagonal;  // has whole blocks
  View candidates;
  View next_candidates;  // in the same buffer
  float tolerance;       // negative for the default
  int first;
  int column;
};

constant constexpr int kSimdgroupRows = kBlock / kTileSimdgroups;

// The products of the pivot's row with kSimdgroupRows rows from `top` down, into `sums`. Lanes lie
// along the rows. An index past the end is clamped, so the loads need no branches, and unsigned, so
// they need no 64-bit arithmetic.
METAL_FUNC void dot_rows_with_pivot(threadgroup float* sums, Window f, int top, int pivot,
                                    int first, int last, int lane) {
  const device float* theirs = f.base + line_of(f, pivot).offset;
  const device float* rows = f.base + line_of(f, min(top, f.rows - 1)).offset;
  const int last_row = max(f.rows - 1 - top, 0);
  float partial[kSimdgroupRows] = {};
  NO_UNROLL
  for (int right = last; right > first; right -= kPivotDepth) {
    UNROLL
    for (int run = 1; run * kLanes <= kPivotDepth; ++run) {
      const int wanted = right - run * kLanes + lane;
      const int col = max(wanted, first);
      const float entry = theirs[uint(col)];
      const float weight = wanted == col ? entry : 0.0f;
      UNROLL
      for (int i = 0; i < kSimdgroupRows; ++i) {
        partial[i] = fma(rows[uint(min(i, last_row) * f.cols) + uint(col)], weight, partial[i]);
      }
    }
  }
  UNROLL
  for (int i = 0; i < kSimdgroupRows; ++i) partial[i] = simd_sum(partial[i]);
  if (lane == 0) write_row<kSimdgroupRows>(sums, partial);
}

METAL_FUNC void pivoted_column(const device float* a, device float* out, device int* pivots,
                               device int* rank, device float* diagonals, device float* candidates,
                               const constant PivotedColumnArguments& p, uint3 group,
                               threadgroup float* stage, int simdgroup, int lane) {
  const long matrix = batch_index(p.batch, group);
  if (matrix >= p.batch.count) return;
  const int block = int(group.x);
  const int row = block * kBlock + lane;
  const Line kept = line_of(open_window(diagonals, p.batch, p.diagonal, matrix), row);
  Diagonal diagonal =
      simdgroup == 0 ? Diagonal{get(kept, 0), get(kept, 1)} : Diagonal{0.0f, kTaken};

  const Window offers = open_window(candidates, p.batch, p.candidates, matrix);
  const float known_limit = limit_of(offers);
  const Candidate best = best_of_blocks(offers, stage, simdgroup, lane);
  const float limit = p.column == 0 ? noise_limit(best, p.tolerance) : known_limit;

  if (is_pivot(best, p.tolerance)) {
    const Window f = open_window(out, p.batch, p.f, matrix);
    const bool is_free = !is_taken(diagonal);
    const float given =
        is_free ? symmetric_entry(open_window(a, p.batch, p.a, matrix), row, best.row) : 0.0f;
    threadgroup float* sums = stage + kCandidateFloats;
    const int top = simdgroup * kSimdgroupRows;
    dot_rows_with_pivot(sums + top, f, block * kBlock + top, best.row, p.first, p.column, lane);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (is_free) {
      put(out, line_of(f, row), p.column, column_entry(diagonal, row, best, given - sums[lane]));
      put(diagonals, kept, 1, diagonal.squares);
    }
    if (simdgroup == 0 && row == 0) {
      pivots[matrix * f.cols + p.column] = best.row;
      rank[matrix] = p.column + 1;
    }
  }
  if (simdgroup != 0) return;
  put_candidate(candidates, open_window(candidates, p.batch, p.next_candidates, matrix), block,
                candidate_of(diagonal, row, p.tolerance, limit, p.f.rows), limit, lane);
}

}  // namespace chol

KERNEL(pivoted_column, kTileThreads, kCandidateFloats + kBlock);
