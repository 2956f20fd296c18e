#include "plan/tensor_core/strips.h"

#include <algorithm>

#include "plan/tensor_core/scratch.h"

namespace mlx_cholesky::plan::tensor_core {

namespace {

// How many multiprocessors a panel gets while it runs beside an update, so that both end together.
// Sizes are in tiles. It rounds down, since the panel spreads over all of them once the update is
// done.
int spared_for_panel(const Tuning& tuning, double rows, double cols, double update_depth) {
  constexpr double kFinish = 8;  // a tile's substitution and stores take as long as so many terms
  const double terms = rows * cols * (cols / 2 + kFinish) - cols * cols * (cols / 3 + kFinish / 2);
  const double panel = terms * tuning.overlap_percent / 100;
  const double update = rows * rows / 2 * update_depth;
  return std::max(1, static_cast<int>(tuning.multiprocessors * panel / (panel + update)));
}

// An update reads one strip's split tiles while the next panel writes its own. So strips take the
// two ends of the scratch memory alternately, and a panel overlaps the update only if their split
// tiles do not meet. The scratch grows for this, but to no more than one whole strip needs.
void overlap(const Tuning& tuning, int tiles, std::vector<Strip>& strips) {
  const auto beneath = [&](const Strip& s) { return int64_t{tiles - s.last} * s.split_cols; };
  const int64_t whole_strip = int64_t{tiles} * (tuning.panel_strip / kTile);
  int64_t room = std::min(beneath(strips[0]) + strips[1].splits(), whole_strip);
  for (const Strip& strip : strips) room = std::max(room, strip.splits());

  for (size_t i = 0; i < strips.size(); ++i) {
    Strip& strip = strips[i];
    if (i % 2 == 0) strip.skipped = room - strip.splits();
    if (i == 0) continue;
    const Strip& before = strips[i - 1];
    if (strip.splits() + (i % 2 == 0 ? before.splits() : beneath(before)) <= room) {
      strip.spared = spared_for_panel(tuning, tiles - strip.first, strip.cols(), before.cols());
    }
  }
}

}  // namespace

std::vector<Strip> strips_of(const Tuning& tuning, int order, bool may_overlap) {
  may_overlap = may_overlap && tuning.overlap_percent > 0;
  // Narrower strips make the update less efficient, but let every panel overlap it. That pays for a
  // matrix of up to six strips' width.
  const int width = strip_for(tuning, order, may_overlap ? 6 : 4) / kTile, tiles = tiles_in(order);
  std::vector<Strip> strips;
  for (int first = 0; first < tiles; first = strips.back().last) {
    // The last strip may be twice as wide, as so small a trailing update would not fill the GPU.
    const int last = tiles - first <= 2 * width ? tiles : first + width;
    strips.push_back({first, last, tiles - first - 1, std::min(last, tiles - 1) - first});
  }
  if (may_overlap && strips.size() > 1) overlap(tuning, tiles, strips);
  return strips;
}

}  // namespace mlx_cholesky::plan::tensor_core
