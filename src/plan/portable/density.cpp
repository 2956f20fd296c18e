// The steps of a Gaussian's density that have a kernel of their own.

#include "plan/portable/density_records.h"
#include "plan/portable/product_records.h"

namespace mlx_cholesky::plan {

void schedule(Plan& plan, const LogDensity& p) {
  const auto runs = std::min<int64_t>(ceil_div(p.diagonal.rows, kLogdetRun), kLogdetThreads);
  const int width = static_cast<int>(std::bit_ceil<unsigned>(runs));
  plan.add(LogdetArguments{p.batch, p.diagonal, p.z, p.deviation, p.value, width});
}

void schedule(Plan& plan, const LogDeterminant& p) {
  View diagonal = columns(p.l, 0, 1);
  diagonal.row_stride += p.l.col_stride;
  schedule(plan, LogDensity{.batch = p.batch, .diagonal = diagonal, .value = p.value});
}

// Beyond a tile the vectors need memory, so the points take turns. A turn has 64 MB of them, or as
// many as give each factor's solve a threadgroup's worth.
void schedule(Plan& plan, const Distances& p) {
  const int n = p.l.rows, points = p.squares.cols;
  if (n <= kTile) return plan.add(DistancesArguments{p.batch, p.l, p.x, p.mean, p.squares});
  const int64_t turn = ceil_div(1 << 24, p.batch.count * n * kTileThreads) * kTileThreads;
  for (int64_t left = 0; left < points; left += turn) {
    const int count = static_cast<int>(std::min(turn, points - left));
    const View z = plan.add_scratch("whitened", p.batch, n, count);
    const View x = columns(p.x, left, count), mean = columns(p.mean, left, count);
    plan.add(DifferenceArguments{p.batch, x, mean, {}, z});
    schedule(plan, Substitution{p.batch, lower(p.l), z, z, /*unit_diagonal=*/false});
    plan.add(ColumnSquaresArguments{p.batch, z, x, mean, columns(p.squares, left, count)});
  }
}

void schedule(Plan& plan, const DensityGradient& p) {
  if (p.l.rows <= kBlock / 2) {
    return plan.add(DensityGradientSmallArguments{p.batch, lower(p.l), p.alpha, p.weight, p.g});
  }
  plan.add(DensityGradientArguments{p.batch, lower(p.l), p.alpha, p.weight, p.g});
}

}  // namespace mlx_cholesky::plan
