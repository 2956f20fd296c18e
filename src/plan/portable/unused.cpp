// Finding the matrices that a loss does not use, and taking the failed ones out of its gradient.

#include "plan/portable/records.h"

namespace mlx_cholesky::plan {

namespace {

// The most entries that a lane may have to look through.
constexpr int kLaneEntries = 64;

// With the fewest lanes for each, but `least_width` if a patch has as many entries.
Patches patches_of(const View& x, int least_width) {
  const auto log_of = [](int64_t size) {
    return static_cast<int>(std::bit_width<uint64_t>(std::max<int64_t>(size, 1) - 1));
  };
  const int log_most = log_of(kLanes * kLaneEntries), log_cols = std::min(log_of(x.cols), log_most);
  const int rows = std::clamp(x.rows, 1, 1 << (log_most - log_cols));
  const int lanes = std::max<int>(ceil_div(rows << log_cols, kLaneEntries),
                                  std::min(least_width, rows << log_cols));
  return {rows, log_cols, static_cast<int>(ceil_div(std::max(x.rows, 1), rows)),
          static_cast<int>(ceil_div(std::max(x.cols, 1), 1 << log_cols)), log_of(lanes)};
}

Grid grid_of(const Batch& batch, const Patches& patches) {
  return flat_grid(batch.count * patches.down * patches.across << patches.log_width);
}

// Lanes go along the rows.
bool needs_transposing(const View& x) {
  return x.cols == 1 || (x.rows > 1 && std::abs(x.row_stride) < std::abs(x.col_stride));
}

}  // namespace

template <>
struct Record<AnyEntryArguments> {
  static Bindings bindings(auto& p) { return {{&p.x}, {p.flags.buffer}}; }
  static Grid grid(const auto& p) { return grid_of(p.batch, p.patches); }
};

template <>
struct Record<DropUnusedArguments> {
  static Bindings bindings(auto& p) { return {{&p.used, &p.x}, {p.c.buffer}}; }
  static Grid grid(const auto& p) { return grid_of(p.batch, p.patches); }
};

void schedule(Plan& plan, const AnyEntry& p) {
  View x = p.x;
  for (int level = 0;; ++level) {
    if (needs_transposing(x)) x = transposed(x);
    const Patches patches = patches_of(x, 1);
    if (patches.down * patches.across == 1)
      return plan.add(AnyEntryArguments{p.batch, x, p.flag, patches});
    const View flags =
        plan.add_scratch("flags " + std::to_string(level), p.batch, patches.down, patches.across);
    plan.add(AnyEntryArguments{p.batch, x, flags, patches});
    x = flags;
  }
}

void schedule(Plan& plan, const DropUnused& p) {
  const bool turns = needs_transposing(p.c);
  const View x = turns ? transposed(p.x) : p.x, c = turns ? transposed(p.c) : p.c;
  // A copy needs neighbouring lanes at neighbouring entries.
  plan.add(DropUnusedArguments{p.batch, p.used, x, c,
                               patches_of(c, x.buffer == c.buffer ? 1 : kLanes / 4)});
}

}  // namespace mlx_cholesky::plan
