// L L^T = A for n <= 32: the whole factorization, info included, with `width` lanes per matrix.
//
// Simdgroups share nothing.
#pragma once

#include "lanes.h"

namespace chol {

struct SmallArguments {
  Batch batch;
  Factoring factoring;
  View a;
  View l;
  int width;  // lanes for each matrix: a power of two from 4 to kLanes
};

template <int N>
METAL_FUNC void small_of_width(const device float* a, const device float* last_entry,
                               device float* l, device int* info, const constant SmallArguments& p,
                               uint3 group, threadgroup float* stage, int simdgroup, int lane) {
  const Seat seat = take_seat<N>(batch_index(p.batch, group), simdgroup, lane);
  threadgroup float* block = stage + seat.block;
  const bool is_wanted = seat.matrix < p.batch.count && !is_settled(p.factoring, info, seat.matrix);
  const float slack = last_pivot_slack(
      p.factoring, open_input(last_entry, l, p.batch, p.factoring.last_entry, seat.matrix));
  load_block<N>(block, open_input(a, l, p.batch, p.a, seat.matrix), seat.row);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  const float root = factor_block<N>(block, p.factoring.order,
                                     seat.row == p.factoring.order - 1 ? slack : kNoSlack, lane);
  const int verdict = least_across<N>(
      seat.row < p.factoring.order ? verdict_on(root, seat.row) : kAllPositive, lane);
  simdgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
  if (!is_wanted) return;

  const Window dst = open_window(l, p.batch, p.l, seat.matrix);
  if (has_failed(verdict)) {
    fill_block<N>(l, dst, NAN, seat.row);
  } else {
    store_block<N>(l, dst, block, seat.row);
  }
  if (seat.row == 0) info[seat.matrix] = info_of(verdict);
}

METAL_FUNC void small(const device float* a, const device float* last_entry, device float* l,
                      device int* info, const constant SmallArguments& p, uint3 group,
                      threadgroup float* stage, int simdgroup, int lane) {
  if (p.width == 4) small_of_width<4>(a, last_entry, l, info, p, group, stage, simdgroup, lane);
  if (p.width == 8) small_of_width<8>(a, last_entry, l, info, p, group, stage, simdgroup, lane);
  if (p.width == 16) small_of_width<16>(a, last_entry, l, info, p, group, stage, simdgroup, lane);
  if (p.width == 32) small_of_width<32>(a, last_entry, l, info, p, group, stage, simdgroup, lane);
}

}  // namespace chol

[[max_total_threads_per_threadgroup(chol::kTileThreads)]] kernel void cholesky_small(
    const device float* a [[buffer(0)]], const device float* last_entry [[buffer(1)]],
    device float* l [[buffer(2)]], device int* info [[buffer(3)]],
    const constant chol::SmallArguments& p [[buffer(4)]],
    uint3 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {
  THREADGROUP_ARRAY(float, stage, chol::kTileSimdgroups* chol::kBlockFloats);
  chol::small(a, last_entry, l, info, p, group, stage, int(simdgroup), int(lane));
}
