// L L^T = A for n <= 32: the whole factorization, with `width` lanes per matrix.
//
// Simdgroups share nothing.
//
// Budget: 9 KB of threadgroup memory.

#include "common/lanes.h"
#include "factor/tries.h"

namespace chol {

struct SmallArguments {
  Batch batch;
  View a;
  View l;
  Outcome outcome;
  int width;  // lanes for each matrix: a power of two from 4 to kLanes
};

template <int N>
METAL_FUNC void small_of_width(const device float* a, const device float* last_entry,
                               const device float* jitter, device float* l, device int* outcome,
                               const constant SmallArguments& p, uint3 group,
                               threadgroup float* stage, int simdgroup, int lane) {
  const Seat seat = take_seat<N>(batch_index(p.batch, group), simdgroup, lane);
  const int order = p.l.rows;
  const bool exists = seat.matrix < p.batch.count;
  threadgroup float* block = stage + seat.block;
  Tries tries = first_try(last_entry, jitter, p.batch, p.outcome, seat.matrix);
  int verdict = kAllPositive;
  do {
    load_block<N>(block, open_input(a, l, p.batch, p.a, seat.matrix), seat.row);
    simdgroup_barrier(mem_flags::mem_threadgroup);
    const float entry = block[seat.row * (N + kPadding + 1)] += tries.added;
    const float root =
        factor_block<N>(block, order, seat.row == order - 1 ? tries.slack : kNoSlack, lane);
    verdict = least_across<N>(seat.row < order ? verdict_on_try(tries, root, entry, seat.row)
                                               : kAllPositive);
    simdgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
  } while (try_again(tries, exists && has_failed(verdict)));

  const Window result = open_window(l, p.batch, p.l, seat.matrix);
  if (has_failed(verdict)) {
    fill_block<N>(l, result, NAN, seat.row);
  } else {
    store_block<N>(l, result, block, seat.row);
  }
  if (exists && seat.row == 0) write_outcome(outcome, seat.matrix, tries, verdict);
}

METAL_FUNC void small(const device float* a, const device float* last_entry,
                      const device float* jitter, device float* l, device int* outcome,
                      const constant SmallArguments& p, uint3 group, threadgroup float* stage,
                      int simdgroup, int lane) {
  if (p.width == 4)
    small_of_width<4>(a, last_entry, jitter, l, outcome, p, group, stage, simdgroup, lane);
  if (p.width == 8)
    small_of_width<8>(a, last_entry, jitter, l, outcome, p, group, stage, simdgroup, lane);
  if (p.width == 16)
    small_of_width<16>(a, last_entry, jitter, l, outcome, p, group, stage, simdgroup, lane);
  if (p.width == 32)
    small_of_width<32>(a, last_entry, jitter, l, outcome, p, group, stage, simdgroup, lane);
}

}  // namespace chol

KERNEL(small, small, kSmallThreads, kSmallSimdgroups* kBlockFloats);
