// F F^T = A with pivoting, for n <= 256: the whole factorization, with N threads per matrix.
//
// It is left-looking. A thread keeps the newest 64 entries of its row of F in registers, newest
// first so that no index depends on the column, and reads any older ones back from F. It reads only
// the pivots' columns of A.
//
// Budget: 1 KB of threadgroup memory.

#include "common/barrier.h"
#include "pivoted/pivot.h"

namespace chol {

enum : int {
  kPivotedSmallThreads = 2 * kLanes,  // or one for each row, if that is more
  kMiddlingPivotedRows = 128,
  kMostPivotedRows = 256,
  kHeldEntries = 64,
  kPivotRun = 16,  // entries of a row that are skipped together until one of them is filled
};

struct PivotedSmallArguments {
  Batch batch;
  View a;
  View f;
  BufferNumber pivots;
  BufferNumber rank;
  float tolerance;  // negative for the default
};

// Each matrix's pivot row, and then a candidate for each simdgroup.
constant constexpr int kPivotedSmallFloats =
    kPivotedSmallThreads + int(kMostPivotedRows) / kLanes * 4;

// This lane's row of F times the pivot's, of which `columns` entries are filled.
template <int N>
METAL_FUNC float dot_with_pivot(const thread float* mine, bool is_pivot_row, int columns,
                                threadgroup float* shared) {
  constexpr int kRun = N < kPivotRun ? N : int(kPivotRun);
  UNROLL
  for (int first = 0; first < N; first += kRun) {
    if (is_pivot_row && first < columns) write_row<kRun>(shared + first, mine + first);
  }
  barrier_across(N, mem_flags::mem_threadgroup);
  float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
  UNROLL
  for (int first = 0; first < N; first += kRun) {
    if (first >= columns) continue;
    float theirs[kRun];
    read_row<kRun>(theirs, shared + first);
    UNROLL
    for (int j = 0; j < kRun; ++j) sums[j % 4] = fma(mine[first + j], theirs[j], sums[j % 4]);
  }
  simdgroup_barrier(mem_flags::mem_threadgroup);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// The same over the first `columns` entries of two rows in device memory.
METAL_FUNC float dot_of_stored(const device float* mine, const device float* theirs, int columns) {
  float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
  NO_UNROLL
  for (int right = columns; right > 0; right -= kThin) {
    UNROLL
    for (int j = 1; j <= kThin; ++j) {
      const uint col = uint(max(right - j, 0));
      const float entry = theirs[col];
      sums[j % 4] = fma(mine[col], right >= j ? entry : 0.0f, sums[j % 4]);
    }
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// LLVM makes a plain shift into a memmove, which keeps the array in memory.
template <int N>
METAL_FUNC void push_front(thread float* values, float value) {
  UNROLL
  for (int j = 0; j < N; ++j) {
    const float displaced = values[j];
    values[j] = value;
    value = displaced;
  }
}

template <int N>
METAL_FUNC void pivoted_small(const device float* a_buffer, device float* out, device int* pivots,
                              device int* ranks, const constant PivotedSmallArguments& p,
                              uint3 group, threadgroup float* stage, int simdgroup, int lane) {
  constexpr int kHeld = N < kHeldEntries ? N : int(kHeldEntries);
  const int index = simdgroup * kLanes + lane;
  const int row = index % N;
  const long matrix = batch_index(p.batch, group) * (kPivotedSmallThreads / kHeld) + index / N;
  const Window a = open_window(a_buffer, p.batch, p.a, matrix);
  const Line f = line_of(open_window(out, p.batch, p.f, matrix), row);

  Diagonal diagonal = diagonal_of(a, row);
  float mine[kHeld] = {};
  Candidate best = no_candidate();
  float limit = INFINITY;
  int rank = 0;
  int pivot = -1;  // of the column that has this row's number
  NO_UNROLL
  for (int column = 0; column <= p.f.cols; ++column) {
    best = candidate_of(diagonal, row, p.tolerance, limit, p.a.rows);
    best = N > kLanes ? best_in_threadgroup<N / kLanes>(best, stage + kPivotedSmallThreads,
                                                        simdgroup, lane)
                      : best_across<(N < kLanes ? N : kLanes)>(best);
    if (column == 0) limit = noise_limit(best, p.tolerance);
    const bool goes_on = column < p.f.cols && is_pivot(best, p.tolerance);
    if (!simd_any(goes_on)) break;

    const bool is_free = goes_on && !is_taken(diagonal);
    const float given = is_free ? symmetric_entry(a, row, best.row) : 0.0f;
    float known = dot_with_pivot<kHeld>(mine, row == best.row, column, stage + index - row);
    if (N > kHeld && column > kHeld) {
      threadgroup_barrier(mem_flags::mem_device);
      const device float* own = out + f.offset;
      if (is_free) known += dot_of_stored(own, own + (best.row - row) * f.cols, column - kHeld);
    }
    push_front<kHeld>(mine, is_free ? column_entry(diagonal, row, best, given - known) : 0.0f);
    if (!goes_on) continue;
    put(out, f, column, mine[0]);
    if (row == column) pivot = best.row;
    ++rank;
  }
  if (matrix >= p.batch.count) return;

  if (is_spoiled(best, limit)) rank = 0;
  NO_UNROLL
  for (int column = rank; column < f.cols; ++column) {
    put(out, f, column, is_spoiled(best, limit) ? NAN : 0.0f);
  }
  if (row < p.f.cols) pivots[matrix * p.f.cols + row] = row < rank ? pivot : -1;
  if (row == 0) ranks[matrix] = rank;
}

}  // namespace chol

KERNEL(pivoted_small<{4, 8, 16, 32, 64}>, kPivotedSmallThreads, kPivotedSmallFloats);
KERNEL(pivoted_small<128>, kMiddlingPivotedRows, kPivotedSmallFloats);
KERNEL(pivoted_small<256>, kMostPivotedRows, kPivotedSmallFloats);
