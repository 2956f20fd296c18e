// Factoring and solving with one matrix row in each lane's registers. A simdgroup holds
// kLanes / N matrices side by side, and all its lanes must make these calls together.
//
// Rows past the end of a matrix are zero and turn to NaN. They come last, so they reach no real
// row.
#pragma once

#include "common/block.h"
#include "common/verdict.h"

namespace chol {

// A lane's place in a dispatch that gives each matrix N lanes, in threadgroups of kSmallSimdgroups.
struct Seat {
  long matrix;
  int row;
  int block;  // where the matrix is staged in threadgroup memory
};

// N floats between two matrices keep their columns in different banks.
METAL_FUNC constexpr int seat_floats(int n) {
  return n * (n + kPadding) + (n < kLanes ? n : 0);
}

METAL_FUNC constexpr int seated_floats(int n) {
  return kSmallThreads / n * seat_floats(n);
}

template <int N>
METAL_FUNC Seat take_seat(long group, int simdgroup, int lane) {
  const int seat = simdgroup * (kLanes / N) + lane / N;
  return Seat{group * (kSmallThreads / N) + seat, lane % N, seat * seat_floats(N)};
}

// `lane`, in a form that depends on a loop's counter, which is under 2^16. A compiler would
// otherwise work out every address of a long loop beforehand, and keep each in a register.
METAL_FUNC int unhoisted(int lane, int counter) {
  return (lane + (counter >> 16)) & (kLanes - 1);
}

// The value of the lane that has `row`, a constant, of this lane's matrix. On Apple's GPUs a
// shuffle from a computed lane costs as much as fifteen broadcasts.
template <int N>
METAL_FUNC float from_row(float value, int row, int lane) {
  if (N == 4) return quad_broadcast(value, ushort(row));
  float result = simd_broadcast(value, ushort(row));
  UNROLL
  for (int first = N; first < kLanes; first += N) {
    const float other = simd_broadcast(value, ushort(first + row));
    result = lane >= first ? other : result;
  }
  return result;
}

// sums[j] = the first `count` entries of x times those of row j of `rows`, for Rows rows `pitch`
// apart. `count` is a constant. The last entries come first, for the reason in product.h.
template <int Rows, int N>
METAL_FUNC void dot_rows(thread float* sums, const thread float* x, const threadgroup float* rows,
                         int pitch, int count) {
  UNROLL
  for (int j = 0; j < Rows; ++j) sums[j] = 0.0f;
  UNROLL
  for (int k = N - 4; k >= 0; k -= 4) {
    if (k >= count) continue;
    UNROLL
    for (int j = 0; j < Rows; ++j) {
      float four[4];
      read_row<4>(four, rows + j * pitch + k);
      UNROLL
      for (int e = 3; e >= 0; --e) sums[j] = fma(x[k + e], four[e], sums[j]);
    }
  }
}

// L L^T = A in place, for a block's first `rows` rows. Returns this lane's diagonal entry, and
// leaves rubbish above the diagonal. Each four pivots wait in the padding of their first row.
//
// It is left-looking, four columns at a time: one float4 read from the block does the work of four
// broadcasts, and a short matrix pays only for its own columns. A `break` here would keep LLVM from
// unrolling the loop, and put `row` in memory.
template <int N>
METAL_FUNC float factor_block(threadgroup float* block, int rows, float slack, int lane) {
  const int i = lane % N;
  threadgroup float* mine = block + i * (N + kPadding);
  float row[N];
  read_row<N>(row, mine);
  UNROLL
  for (int first = 0; first < N; first += 4) {
    if (first >= rows) continue;
    float sums[4];
    float pivots[4];
    dot_rows<4, N>(sums, row, block + first * (N + kPadding), N + kPadding, first);
    UNROLL
    for (int j = 0; j < 4; ++j) row[first + j] -= sums[j];
    UNROLL
    for (int j = first; j < first + 4; ++j) {
      // Every broadcast is of the unscaled column, so only one lies between two pivots.
      const float entry = row[j];
      pivots[j - first] = from_row<N>(entry, j, lane);
      const float scale = precise::rsqrt(pivots[j - first]);
      row[j] = entry * scale;
      UNROLL
      for (int k = j + 1; k < first + 4; ++k) {
        row[k] = fma(-row[j], from_row<N>(entry, k, lane) * scale, row[k]);
      }
    }
    write_row<4>(mine + first, row + first);
    if (i == 0) write_row<4>(block + first * (N + kPadding) + N, pivots);
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }
  const float pivot = i < rows ? block[(i & -4) * (N + kPadding) + N + (i & 3)] : 0.0f;
  return mine[i] = root_of_pivot(pivot, slack);
}

// x L^T = b in place, on one thread, for the first `cols` entries of a row. `l` is a block with the
// reciprocal of each diagonal entry at the start of its row's padding. Substitution is backward
// stable, which a product with L's inverse is not.
METAL_FUNC void substitute_row(thread float* x, const threadgroup float* l, int cols) {
  UNROLL
  for (int first = 0; first < kBlock; first += 4) {
    if (first >= cols) continue;
    float sums[4];
    dot_rows<4, kBlock>(sums, x, l + first * kPitch, kPitch, first);
    UNROLL
    for (int j = first; j < first + 4; ++j) {
      float four[4];
      read_row<4>(four, l + j * kPitch + first);
      x[j] -= sums[j - first];
      UNROLL
      for (int k = first; k < j; ++k) x[j] = fma(-x[k], four[k - first], x[j]);
      x[j] *= l[j * kPitch + kBlock];
    }
  }
}

// The same for a row in threadgroup memory.
METAL_FUNC void substitute_staged_row(threadgroup float* row, const threadgroup float* l,
                                      int cols) {
  float x[kBlock];
  read_row<kBlock>(x, row);
  substitute_row(x, l, cols);
  write_row<kBlock>(row, x);
}

// values[j] -= x times row j of `rows`, for Count rows `pitch` apart, of which only the first
// `wanted` matter. Rotating `values` makes this a true loop, which spares the instruction cache.
template <int Count>
METAL_FUNC void subtract_dots(thread float* values, const thread float* x,
                              const threadgroup float* rows, int pitch, int wanted) {
  NO_UNROLL
  for (int first = 0; first < Count; first += 8) {
    float sums[8] = {};
    if (first < wanted) dot_rows<8, kBlock>(sums, x, rows + first * pitch, pitch, kBlock);
    // LLVM would turn a plain shift into a memmove, and put `values` in memory.
    UNROLL
    for (int j = 0; j < 8; ++j) {
      float moving = values[j] - sums[j];
      UNROLL
      for (int k = Count - 8 + j; k >= j; k -= 8) {
        const float displaced = values[k];
        values[k] = moving;
        moving = displaced;
      }
    }
  }
}

// L X = B in place by forward substitution, for the first `rows` rows of Count columns. Lane i has
// row i of each, and 1 / L(i, i).
template <int N, int Count = 1>
METAL_FUNC void solve_vectors(thread float* values, const thread float* row, float reciprocal,
                              int rows, int lane) {
  UNROLL
  for (int first = 0; first < N; first += 4) {
    if (first >= rows) continue;
    UNROLL
    for (int i = 0; i < 4 * Count; ++i) {
      const int j = first + i / Count;
      if (j == N - 1) continue;
      thread float& value = values[i % Count];
      const float less = fma(-row[j], from_row<N>(value * reciprocal, j, lane), value);
      value = lane % N > j ? less : value;
    }
  }
  UNROLL
  for (int i = 0; i < Count; ++i) values[i] *= reciprocal;
}

// This lane's row times the vector of which each of the first `count` lanes has an entry. The rest
// of both is zero. Four sums make a shorter chain.
METAL_FUNC float dot_across(const thread float* row, float entry, int count) {
  float sums[4] = {};
  UNROLL
  for (int first = 0; first < kBlock; first += 4) {
    if (first >= count) continue;
    UNROLL
    for (int j = 0; j < 4; ++j) {
      sums[j] = fma(row[first + j], simd_broadcast(entry, ushort(first + j)), sums[j]);
    }
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

}  // namespace chol
