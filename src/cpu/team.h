// The threads that share a loop: the caller, and helpers from one pool that serves every stream.
//
// Work is cut into pieces by its shape alone, and no two pieces write the same entry.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "common/integers.h"

namespace mlx_cholesky::cpu {

// Costs are in multiply-adds. Moving an entry costs about as much as this many.
constexpr double kCostOfEntry = 16;

// A piece of a loop costs at least this, some tens of microseconds, to be worth waking a thread.
constexpr double kPieceCost = 1 << 21;

// How many items of this cost make a piece.
inline int64_t items_per_piece(double cost) {
  return static_cast<int64_t>(kPieceCost / std::max(cost, 1.0)) + 1;
}

class Team {
 public:
  explicit Team(int size) : size_(size) {}

  // Calls f(piece, member) for each piece below `count`, and returns when all are done. Pieces
  // start in order. `member` is below the team's size, and tells the threads apart. `f` must not
  // throw. Where threads share the pieces, BLAS is asked to run serially in them.
  template <typename F>
  void for_each(int64_t count, const F& f) const {
    if (count == 1) {
      f(int64_t{0}, 0);
    } else if (count > 1) {
      share(count, std::cref(f));
    }
  }

  // Calls f(first, length) for each run of `step` indices below `total`. The last may be shorter.
  template <typename F>
  void for_each_run(int64_t total, int64_t step, const F& f) const {
    for_each(ceil_div(total, step),
             [&](int64_t piece, int) { f(piece * step, std::min(step, total - piece * step)); });
  }

 private:
  void share(int64_t count, const std::function<void(int64_t, int)>& f) const;

  int size_;
};

}  // namespace mlx_cholesky::cpu
