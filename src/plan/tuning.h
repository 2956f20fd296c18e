// Targets, and the choices that a plan makes for each.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace mlx_cholesky::plan {

enum class Target {
  kMetal,   // the portable kernels alone: what a Mac runs, and any NVIDIA GPU can
  kAmpere,  // NVIDIA's compute capability 8.0 and later
  kHopper,  // NVIDIA's compute capability 9.0
};

struct Tuning {
  Target target = Target::kMetal;

  // Columns finished between two large updates. Wider strips make those updates deeper and fewer,
  // and leave more of the work to the shallow updates inside a strip.
  int strip = 512;
  // The fewest tile rows, over the whole batch, for which a strip is left-looking. That passes over
  // each tile once, but has only one column of tiles at a time to fill the GPU with.
  int left_looking_groups = 96;
  // The fewest matrices of 65 to 256 rows that get a simdgroup each, and one dispatch in all.
  int least_batch = 128;
  // Such a batch goes to the tiled kernels after all if its matrices have more rows than this in
  // their last tile, since little of that tile is then padding.
  int most_remainder = 64;
  // The most columns, over the whole batch, that a solve takes in one sweep, without products.
  int sweep_columns = 256;
  // The most threadgroups that an update's waves may take for the sake of a shorter serial chain.
  // It also limits the batches that try a faster method first.
  int update_groups = 96;
  // The largest rank of an update that takes a solve and a pass over L for each column.
  int most_rotated = 1;
  // The least rank of an update that goes to products, and the columns in a strip there.
  int least_product_rank = 64;
  int update_strip = 128;

  // The rest are for tensor cores.
  int multiprocessors = 132;
  // The columns in a strip. With so many, the trailing update is limited by its arithmetic, and not
  // by reading and writing the matrix.
  int panel_strip = 2048;
  // A panel runs beside the last strip's update. They share the multiprocessors as if a term of the
  // panel took this percentage of the time of one of the update. With zero, the panel waits.
  int overlap_percent = 0;
  // Columns of a product that are split into halves at a time, which bounds the scratch memory.
  int split_depth = 2048;
  // With fewer multiply-adds than this, the launch that splits costs more than tensor cores save.
  int least_split_work = 1 << 26;
  // The largest matrix that one thread block factors, in a batch with one for each multiprocessor.
  int most_packed = 160;
  // From this many rows of tiles in the whole batch, several thread blocks of a panel share a
  // multiprocessor.
  int crowded_rows = 192;
  // The fewest rows for which a solve leaves the portable kernels.
  int least_solve = 65;
  // The most columns, over the whole batch, that are solved without tensor cores, in one pass over
  // L for every eight. One or two passes are always allowed, since splitting L would cost more.
  int most_vectors = 128;
};

// Throws std::invalid_argument, as does `adjust`.
Target target_named(std::string_view name);

Tuning tuning_for(Target target);

// The choices that the tuning's target uses, by name.
std::vector<std::pair<std::string, int>> settings_of(const Tuning& tuning);

// Applies settings of the form "name=value,name=value".
void adjust(Tuning& tuning, std::string_view settings);

}  // namespace mlx_cholesky::plan
