// L L^T = A for n from 33 to a few hundred: the whole factorization, with one simdgroup per matrix.
// It takes the blocks of each row in turn. With C = A(i, j) - L(i, :j) L(j, :j)^T,
//   L(i, j) = C L(j, j)^-T  under the diagonal,  and  L(i, i) L(i, i)^T = C  on it.
//
// The first row and column of blocks are the ragged ones, so no lane idles and the cost grows
// smoothly with n. One block at a time is in threadgroup memory, and finished ones are read back
// from L. That leaves room on a core for many matrices, which hide each other's waits.
//
// Budget: 9 KB of threadgroup memory.

#include "common/held.h"
#include "common/lanes.h"
#include "factor/tries.h"

namespace chol {

struct MediumArguments {
  Batch batch;
  View a;
  View l;
  Outcome outcome;
};

using BlockMma =
    mlx::steel::BlockMMA<float, float, kBlock, kBlock, kSlice, 1, 1, false, true, kPitch, kPitch>;

// Every load has a product or a row waiting in registers, beside which a whole block would not fit.
constant constexpr int kLoadRun = kBlock / 2;

// A block is named by the row and the column at which it ends.
METAL_FUNC int block_start(int end) {
  return max(end - kBlock, 0);
}

METAL_FUNC Window block_before(Window w, int bottom, int right) {
  w.rows = bottom;
  w.cols = right;
  return corner(as_lower(w), block_start(bottom), block_start(right));
}

// mma += L(i, :j) L(j, :j)^T, from the last columns to the first. Off the diagonal, `block` takes a
// step of each operand, side by side. On it the two are one, and L(i, i - 1) is still there.
METAL_FUNC void multiply_rows(thread BlockMma& mma, Window l, int top, int left,
                              threadgroup float* block, int own_lane) {
  const int depth = top == left ? int(kBlock) : int(kStepDepth);
  NO_UNROLL
  for (int end = left; end > 0; end -= depth) {
    const int start = max(end - depth, 0);
    if (top != left || end != left) {
      const int lane = unhoisted(own_lane, end);
      const int staged_col = is_whole(l.layout) ? first_four<kBlock>(lane).col : lane;
      const int shift = staged_col < depth ? 0 : depth;
      // A step of at most 8 columns leaves idle the lanes of the next 8. They load the lower 16
      // rows instead, so that one round of loads does for two.
      const int idle = !is_whole(l.layout) && end <= kSlice ? int(kSlice) : 0;
      const int down = 2 * (lane & idle);
      Window rows = corner(as_full(l), (shift == 0 ? top : left) + down, start - shift);
      rows.rows = kBlock;
      rows.cols = end - start + shift;
      load_block<kBlock, kLoadRun, /*Shortcut=*/true>(block + down * kPitch, rows, lane & ~idle,
                                                      kBlock - 2 * idle);
      simdgroup_barrier(mem_flags::mem_threadgroup);
    }
    multiply_blocks(mma, block, block + kBlock - depth, end - start);
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }
}

// block = block L(j, j)^-T, with zeros after its `diagonal.cols` columns.
METAL_FUNC void solve_block(threadgroup float* block, Window diagonal, int lane) {
  threadgroup float* mine = block + lane * kPitch;
  float row[kBlock];
  read_row<kBlock>(row, mine);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  load_ragged_block<kLoadRun, /*Shortcut=*/true>(block, diagonal, lane);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  mine[kBlock] = lane < diagonal.cols ? reciprocal_of(mine[lane], false) : 0.0f;
  simdgroup_barrier(mem_flags::mem_threadgroup);
  substitute_row(row, block, is_whole(diagonal.layout) ? int(kBlock) : diagonal.cols);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  write_row<kBlock>(mine, row);
}

// NaN in the row of blocks that ends at `bottom`, from column `left` on. Above the diagonal, that
// is stored as zero.
METAL_FUNC void fill_blocks(device float* out, Window l, int bottom, int left, int lane) {
  NO_UNROLL
  for (int right = l.rows; right > left; right -= kBlock) {
    Window rest = block_before(l, bottom, right);
    if (is_whole(l.layout)) {
      fill_block<kBlock>(out, rest, NAN, lane);
    } else {
      NO_UNROLL
      for (; rest.rows > 0; rest = corner(rest, 1, 0)) put(out, line_of(rest, 0), lane, NAN);
    }
  }
}

// Stores the blocks of L on and below the diagonal, and returns the verdict on it.
METAL_FUNC int try_medium(Window a, device float* out, Window l, Tries tries,
                          threadgroup float* block, int own_lane) {
  const int lead = is_whole(a.layout) ? int(kBlock) : (l.rows - 1) % kBlock + 1;
  int verdict = kAllPositive;
  NO_UNROLL
  for (int bottom = lead, right = lead; bottom <= l.rows;) {
    const int lane = unhoisted(own_lane, bottom);
    const int top = block_start(bottom);
    const int left = block_start(right);
    BlockMma mma(0, static_cast<ushort>(lane));
    multiply_rows(mma, l, top, left, block, lane);
    load_ragged_block<kLoadRun>(block, as_full(block_before(a, bottom, right)), lane);
    simdgroup_barrier(mem_flags::mem_threadgroup);
    const float entry = block[lane * kPitch + lane] += right == bottom ? tries.added : 0.0f;
    simdgroup_barrier(mem_flags::mem_threadgroup);
    if (left > 0) subtract_product(block, mma);
    simdgroup_barrier(mem_flags::mem_threadgroup);
    if (right == bottom) {
      const float slack = top + lane == l.rows - 1 ? tries.slack : kNoSlack;
      const float root = factor_block<kBlock>(block, bottom - top, slack, lane);
      if (top + lane < bottom) {
        verdict = min(verdict, verdict_on_try(tries, root, entry, top + lane));
      }
    } else {
      solve_block(block, as_full(block_before(l, right, right)), lane);
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
    store_ragged_block(out, block_before(l, bottom, right), block, lane);
    simdgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
    right += kBlock;
    if (right > bottom) {
      fill_blocks(out, l, bottom, bottom, lane);
      bottom = right;
      right = lead;
    }
  }
  return simd_min(verdict);
}

template <Layout Of>
METAL_FUNC void medium(const device float* a_in, const device float* last_entry,
                       const device float* jitter, device float* out, device int* outcome,
                       const constant MediumArguments& p, uint3 group, threadgroup float* stage,
                       int simdgroup, int lane) {
  const Seat seat = take_seat<kBlock>(batch_index(p.batch, group), simdgroup, lane);
  if (seat.matrix >= p.batch.count) return;
  const Window a = open_window(a_in, p.batch, p.a, seat.matrix, Of);
  const Window l = open_window(out, p.batch, p.l, seat.matrix, result_layout(Of));
  Tries tries = first_try(last_entry, jitter, p.batch, p.outcome, seat.matrix);
  int verdict = kAllPositive;
  do {
    verdict = try_medium(a, out, l, tries, stage + seat.block, lane);
  } while (try_again(tries, has_failed(verdict)));
  if (lane == 0 && !p.outcome.is_unwanted) write_outcome(outcome, seat.matrix, tries, verdict);

  if (!has_failed(verdict)) return;
  simdgroup_barrier(mem_flags::mem_device);
  NO_UNROLL
  for (int bottom = l.rows; bottom > 0; bottom -= kBlock) fill_blocks(out, l, bottom, 0, lane);
}

}  // namespace chol

KERNEL(medium<{kWholeRows, kWholeColumns, kRows, kStrided}>, kSmallThreads, seated_floats(kBlock));
