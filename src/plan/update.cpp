// The update: [L V] is reflected into [M 0], as by LAPACK's tpqrt, a chunk of V's columns at a
// time. V V^T is never formed.

#include "plan/update.h"

#include "plan/records/fixup.h"
#include "plan/records/update_small.h"
#include "plan/records/update_wave.h"
#include "plan/views.h"

namespace mlx_cholesky::plan {

namespace {

using chol::kUpdateRows;

// Chunks follow one another, and each adds its rounding error. So a V of over twice this many
// columns is cut into pieces. They grow with n, which keeps the extra work to a quarter.
int64_t piece_for(int n) {
  return std::max<int64_t>(512, int64_t{4} * n);
}

View columns(const View& view, int64_t left, int64_t count) {
  return submatrix(view, 0, static_cast<int>(left), view.rows, static_cast<int>(count));
}

// Wide chunks pass over the factor less often, and narrow ones make a wave's serial part shorter.
// Narrow ones win if they add few waves, and their threadgroups do not overfill the GPU.
int chunk_for_waves(const Plan& plan, const Update& u, int steps) {
  if (u.v.cols <= 1) return 1;
  for (const int chunk : {4, 8}) {
    const int64_t chunks = chunks_of(u.v, chunk);
    const bool has_room = u.batch.count <= plan.tuning().update_groups / (chunks * steps);
    if (chunks == 1 || (4 * chunks <= steps && has_room)) return chunk;
  }
  return chol::kWideChunk;
}

void reflect_in_waves(Plan& plan, const Update& u) {
  const int n = u.m.rows;
  const int steps = static_cast<int>(pieces(n, kUpdateRows));
  const int chunk = chunk_for_waves(plan, u, steps);
  const int chunks = chunks_of(u.v, chunk);
  const View work = plan.add_scratch("reflectors", u.batch, n,
                                     chunks * (std::max(chunk, 4) + chol::kReflectorScalars));
  for (int wave = 0; wave < steps + chunks - 1; ++wave) {
    const int first = std::max(0, wave - steps + 1);
    plan.add(chol::UpdateWaveArguments{.batch = u.batch,
                                       .l = u.l,
                                       .v = u.v,
                                       .m = u.m,
                                       .work = work,
                                       .sign = u.sign,
                                       .chunk = chunk,
                                       .wave = wave,
                                       .first_chunk = first,
                                       .chunks = std::min(wave + 1, chunks) - first});
  }
  plan.add(chol::FixupArguments{u.batch, lower(u.m)});
}

void reflect(Plan& plan, const Update& u) {
  if (u.m.rows > kUpdateRows) return reflect_in_waves(plan, u);
  const int chunk = u.v.cols <= chol::kNarrowChunk ? chol::kNarrowChunk : chol::kWideChunk;
  const int width = lanes_for(u.m.rows);
  plan.add(chol::UpdateSmallArguments{u.batch, u.l, u.v, u.m, u.sign, chunk, width});
}

// R with R R^T = V V^T, for V's first `count` pieces: their triangular square roots, side by side.
// The pieces are one more batch axis, so they run at the same time.
View roots_of_pieces(Plan& plan, const Update& u, int count) {
  const int n = u.m.rows;
  const int64_t piece = piece_for(n);
  const View roots =
      plan.add_scratch("roots of " + std::to_string(count) + " pieces", u.batch, n, count * n);
  Update each{.batch = u.batch, .v = columns(u.v, 0, piece), .m = columns(roots, 0, n)};
  const int axis = each.batch.axes++;
  each.batch.shape[axis] = count;
  each.batch.count *= count;
  each.v.batch_strides[axis] = piece * u.v.col_stride;
  each.m.batch_strides[axis] = n;
  reflect(plan, each);
  return roots;
}

}  // namespace

void schedule(Plan& plan, const Update& u) {
  const int64_t k = u.v.cols, piece = piece_for(u.m.rows);
  if (k <= 2 * piece) return reflect(plan, u);

  const int count = u.batch.axes < chol::kBatchAxes ? static_cast<int>(k / piece) : 0;
  if (count > 0) schedule(plan, Update{u.batch, u.l, roots_of_pieces(plan, u, count), u.m, u.sign});
  for (int64_t left = count * piece; left < k; left += piece) {
    const View v = columns(u.v, left, std::min(piece, k - left));
    reflect(plan, {u.batch, left == 0 ? u.l : u.m, v, u.m, u.sign});
  }
}

}  // namespace mlx_cholesky::plan
