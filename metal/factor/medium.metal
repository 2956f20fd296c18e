// L L^T = A for n from 33 to 64: the whole factorization, with one simdgroup per matrix.
//   L00 L00^T = A00,  L10 = A10 L00^-T,  A11 -= L10 L10^T,  L11 L11^T = A11
// A11 is a whole block and A00 has the other n - 32 rows, so no lane idles and the cost grows with
// n from that of one block. The blocks take turns in threadgroup memory, and what one needs of
// another waits in registers.
//
// Budget: 9 KB of threadgroup memory.

#include "common/lanes.h"
#include "factor/tries.h"

namespace chol {

struct MediumArguments {
  Batch batch;
  View a;
  View l;
  Outcome outcome;
};

// Step 0 is block 10, step 1 is block 00, and step 2 is block 11.
METAL_FUNC Window block_for_step(Window whole, int step) {
  const int lead = whole.rows - kBlock;
  Window w = corner(whole, step == 1 ? 0 : lead, step == 2 ? lead : 0);
  w.rows = step == 1 ? lead : int(kBlock);
  w.cols = step == 2 ? int(kBlock) : lead;
  return w;
}

// From L00 in `block` and A10's row in `row`: leaves L10 in `block`, and L10 L10^T's row in `row`.
METAL_FUNC void eliminate_lead(threadgroup float* block, thread float* row, int lead, int lane) {
  substitute_row(row, block, lead);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  UNROLL
  for (int j = 0; j < kBlock; ++j) row[j] = j < lead ? row[j] : 0.0f;
  write_row<kBlock>(block + lane * kPitch, row);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  UNROLL
  for (int j = 0; j < kBlock; ++j) row[j] = 0.0f;
  NO_UNROLL
  for (int k = (lead - 1) / 4 * 4; k >= 0; k -= 4) {
    float own[4];
    read_row<4>(own, block + lane * kPitch + k);
    UNROLL
    for (int j = 0; j < kBlock; ++j) {
      float four[4];
      read_row<4>(four, block + j * kPitch + k);
      UNROLL
      for (int e = 3; e >= 0; --e) row[j] = fma(own[e], four[e], row[j]);
    }
  }
}

// Stores all of L but its zero block, and returns the verdict on it.
METAL_FUNC int try_medium(Window a, device float* out, Window l, Tries tries,
                          threadgroup float* block, int lane) {
  const int lead = l.rows - kBlock;
  threadgroup float* mine = block + lane * kPitch;
  float row[kBlock] = {};
  int verdict = kAllPositive;
  NO_UNROLL
  for (int step = 0; step < 3; ++step) {
    load_ragged_block(block, block_for_step(a, step), lane);
    simdgroup_barrier(mem_flags::mem_threadgroup);
    if (step == 0) {
      read_row<kBlock>(row, mine);
      simdgroup_barrier(mem_flags::mem_threadgroup);
      continue;
    }
    const float entry = mine[lane] += tries.added;
    const float slack = step == 2 && lane == kBlock - 1 ? tries.slack : kNoSlack;
    if (step == 2) {
      UNROLL
      for (int j = 0; j < kBlock; j += 4) {
        float four[4];
        read_row<4>(four, mine + j);
        UNROLL
        for (int e = 0; e < 4; ++e) four[e] -= row[j + e];
        write_row<4>(mine + j, four);
      }
    }
    const int rows = step == 1 ? lead : int(kBlock);
    const float root = factor_block<kBlock>(block, rows, slack, lane);
    const int own_row = step == 1 ? lane : lead + lane;
    if (lane < rows) verdict = min(verdict, verdict_on_try(tries, root, entry, own_row));
    simdgroup_barrier(mem_flags::mem_threadgroup);
    // Block 00 is followed by block 10.
    NO_UNROLL
    for (int stored = step; stored >= 0; stored = stored == 1 ? 0 : -1) {
      store_ragged_block(out, block_for_step(l, stored), block, lane);
      if (stored == 1) eliminate_lead(block, row, lead, lane);
    }
    simdgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
  }
  return simd_min(verdict);
}

METAL_FUNC void medium(const device float* a_in, const device float* last_entry,
                       const device float* jitter, device float* out, device int* outcome,
                       const constant MediumArguments& p, uint3 group, threadgroup float* stage,
                       int simdgroup, int lane) {
  const Seat seat = take_seat<kBlock>(batch_index(p.batch, group), simdgroup, lane);
  if (seat.matrix >= p.batch.count) return;
  const Window a = open_input(a_in, out, p.batch, p.a, seat.matrix);
  const Window l = open_window(out, p.batch, p.l, seat.matrix);
  Tries tries = first_try(last_entry, jitter, p.batch, p.outcome, seat.matrix);
  int verdict = kAllPositive;
  do {
    verdict = try_medium(a, out, l, tries, stage + seat.block, lane);
  } while (try_again(tries, has_failed(verdict)));
  if (lane == 0) write_outcome(outcome, seat.matrix, tries, verdict);

  // NaN above the diagonal is stored as zero.
  const int lead = l.rows - kBlock;
  const int rows = has_failed(verdict) ? l.rows : lead;
  NO_UNROLL
  for (int row = 0; row < rows; ++row) {
    put(out, line_of(l, row), lead + lane, NAN);
    if (has_failed(verdict) && lane < lead) put(out, line_of(l, row), lane, NAN);
  }
}

}  // namespace chol

KERNEL(medium, medium, kSmallThreads, kSmallSimdgroups* kBlockFloats);
