// Queues a batch on a stream, and decides whether threads share the batch or each item of it.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "cpu/blas_threads.h"
#include "cpu/scratch.h"
#include "cpu/team.h"

namespace mlx_cholesky::cpu {

// An item that costs more than this can keep several threads busy by itself.
constexpr double kLargeCost = 1 << 25;

// The most scratch memory that a batch takes for the sake of more threads.
constexpr size_t kSpareBytes = 64 << 20;

// Queues worker(team, i) for each i below `count`, where `team` may share the work of that item.
// Each thread has its own worker, from make_worker(scratch).
template <typename MakeWorker>
void queue_batch(mx::Stream stream, int64_t count, double cost, const MakeWorker& make_worker) {
  const int threads = count * cost < kPieceCost ? 1 : thread_limit();
  const int64_t step = items_per_piece(cost);
  // Items that are taken in turn have BLAS's own threads. Ours would compete with those.
  const bool in_turn =
      can_serialize_blas() ? cost > kLargeCost && count < 2 * threads : cost > kPieceCost;
  const size_t wanted = in_turn ? 1 : std::min<int64_t>(threads, ceil_div(count, step));

  Scratch scratch(stream);
  std::vector<decltype(make_worker(scratch))> workers;
  do {
    workers.push_back(make_worker(scratch));
  } while (workers.size() < wanted && scratch.bytes() <= kSpareBytes);

  mx::cpu::get_command_encoder(stream).dispatch([=, workers = std::move(workers)]() mutable {
    const int members = static_cast<int>(workers.size());
    const Team inner(members == 1 ? threads : 1);
    const int64_t length = in_turn ? count : step;
    Team(members).for_each(ceil_div(count, length), [&](int64_t piece, int member) {
      const int64_t end = std::min((piece + 1) * length, count);
      for (int64_t i = piece * length; i < end; ++i) workers[member](inner, i);
    });
  });
}

// Queues the filling of a whole result.
template <typename T>
void queue_fill(mx::Stream stream, mx::array& x, T value) {
  if (x.size() == 0) return;
  mx::cpu::get_command_encoder(stream).dispatch(
      [data = x.data<T>(), size = x.size(), value] { std::fill_n(data, size, value); });
}

}  // namespace mlx_cholesky::cpu
