// L L^T = A for n <= 32: the whole factorization, with N lanes per matrix.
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
};

template <int N, Layout Of>
METAL_FUNC void small(const device float* a, const device float* last_entry,
                      const device float* jitter, device float* l, device int* outcome,
                      const constant SmallArguments& p, uint3 group, threadgroup float* stage,
                      int simdgroup, int lane) {
  const Seat seat = take_seat<N>(batch_index(p.batch, group), simdgroup, lane);
  const int order = p.l.rows;
  const bool exists = seat.matrix < p.batch.count;
  threadgroup float* block = stage + seat.block;
  // A seat past the end of the batch repeats the last matrix, so that its loads need no mask.
  const Window given = open_window(a, p.batch, p.a, min(seat.matrix, p.batch.count - 1), Of);
  Tries tries = first_try(last_entry, jitter, p.batch, p.outcome, seat.matrix);
  int verdict = kAllPositive;
  do {
    load_block<N>(block, as_cheapest(given), unhoisted(seat.row, tries.index) & (N - 1));
    simdgroup_barrier(mem_flags::mem_threadgroup);
    const float entry = block[seat.row * (N + kPadding + 1)] += tries.added;
    const float root =
        factor_block<N>(block, order, seat.row == order - 1 ? tries.slack : kNoSlack, lane);
    verdict = least_across<N>(seat.row < order ? verdict_on_try(tries, root, entry, seat.row)
                                               : kAllPositive);
    simdgroup_barrier(mem_flags::mem_threadgroup);
  } while (try_again(tries, exists && has_failed(verdict)));

  if (!exists) return;
  const Window result = as_lower(open_window(l, p.batch, p.l, seat.matrix, result_layout(Of)));
  if (has_failed(verdict)) {
    fill_block<N>(l, result, NAN, seat.row);
  } else {
    store_block<N>(l, result, block, seat.row);
  }
  if (seat.row == 0 && !p.outcome.is_unwanted) write_outcome(outcome, seat.matrix, tries, verdict);
}

}  // namespace chol

KERNEL(small<{4, 8, 16, 32}, {kWholeRows, kWholeColumns, kRows, kStrided}>, kSmallThreads,
       seated_floats(kBlock));
