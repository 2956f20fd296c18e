// The update: [L V] is reflected into [M 0], as by LAPACK's tpqrt, a chunk of V's columns at a
// time. V V^T is never formed. A large matrix first tries a faster method, from update.h.

#include "plan/portable/update.h"
#include "plan/portable/factor_records.h"
#include "plan/portable/product_records.h"
#include "plan/portable/update_records.h"
#include "plan/views.h"

namespace mlx_cholesky::plan {

namespace {

// Each chunk of V adds its own rounding error to the factor. So a very wide V is first cut into
// slices of this many columns, and each is replaced by its n x n root. With at least 4 n columns in
// a slice, taking in the roots adds at most a quarter to the work.
int64_t slice_for(int n) {
  return std::max<int64_t>(512, int64_t{4} * n);
}

// Wide chunks pass over the factor less often, but each wave takes longer. Narrow ones are better
// if they add few waves, and the GPU has room for their extra threadgroups.
int chunk_for_waves(const Plan& plan, const Update& u, int steps) {
  if (u.v.cols <= 1) return 1;
  for (const int chunk : {4, 8}) {
    const int64_t chunks = chunks_of(u.v, chunk);
    const bool has_room = u.batch.count <= plan.tuning().update_groups / (chunks * steps);
    if (chunks == 1 || (4 * chunks <= steps && has_room)) return chunk;
  }
  return kWideChunk;
}

// Every wave is dispatched, since the host cannot know the verdict.
void reflect_in_waves(Plan& plan, const Update& u, const View& verdict = {}) {
  const int n = u.m.rows;
  const int steps = static_cast<int>(ceil_div(n, kUpdateRows));
  const int chunk = chunk_for_waves(plan, u, steps);
  const int chunks = chunks_of(u.v, chunk);
  const View work =
      plan.add_scratch("reflectors", u.batch, n, chunks * (std::max(chunk, 4) + kReflectorScalars));
  for (int wave = 0; wave < steps + chunks - 1; ++wave) {
    const int first = std::max(0, wave - steps + 1);
    plan.add(UpdateWaveArguments{.batch = u.batch,
                                 .l = u.l,
                                 .v = u.v,
                                 .verdict = verdict,
                                 .m = u.m,
                                 .work = work,
                                 .sign = u.sign,
                                 .chunk = chunk,
                                 .wave = wave,
                                 .first_chunk = first,
                                 .chunks = std::min(wave + 1, chunks) - first});
  }
  plan.add(FixupArguments{u.batch, lower(u.m)});
}

void reflect(Plan& plan, const Update& u) {
  if (u.m.rows > kUpdateRows) return reflect_in_waves(plan, u);
  const int chunk = u.v.cols <= kNarrowChunk ? kNarrowChunk : kWideChunk;
  const int width = lanes_for(u.m.rows);
  plan.add(UpdateSmallArguments{u.batch, u.l, u.v, u.m, u.sign, chunk, width});
}

// R with R R^T = V V^T, for V's first `count` slices: their triangular square roots, side by side.
// The slices are one more batch axis, so they run at the same time.
View roots_of_slices(Plan& plan, const Update& u, int count) {
  const int n = u.m.rows;
  const int64_t slice = slice_for(n);
  const View roots =
      plan.add_scratch("roots of " + std::to_string(count) + " slices", u.batch, n, count * n);
  const Batch slices = with_axis(u.batch, count);
  reflect(plan, {.batch = slices,
                 .v = stepping(columns(u.v, 0, slice), slices, slice * u.v.col_stride),
                 .m = stepping(columns(roots, 0, n), slices, n)});
  return roots;
}

}  // namespace

void schedule(Plan& plan, const Update& u) {
  const int64_t k = u.v.cols, slice = slice_for(u.m.rows);
  if (const int n = u.m.rows; n > kUpdateRows && u.l.rows > 0 && k > 0) {
    // Reflections pass over L only once, which wins where the batch hides their serial chain.
    const Tuning& tuning = plan.tuning();
    const int64_t room = tuning.update_groups / u.batch.count;
    if (k <= tuning.most_rotated && 4 * k <= room) {
      return reflect_in_waves(plan, u, update_by_rotations(plan, u));
    }
    if (k >= tuning.least_product_rank && k <= n / 2 && room >= 32 && u.batch.axes < kBatchAxes) {
      return reflect_in_waves(plan, u, update_by_products(plan, u));
    }
  }
  if (k <= 2 * slice) return reflect(plan, u);

  const int count = u.batch.axes < kBatchAxes ? static_cast<int>(k / slice) : 0;
  if (count > 0) schedule(plan, Update{u.batch, u.l, roots_of_slices(plan, u, count), u.m, u.sign});
  for (int64_t left = count * slice; left < k; left += slice) {
    const View v = columns(u.v, left, std::min(slice, k - left));
    reflect(plan, {u.batch, left == 0 ? u.l : u.m, v, u.m, u.sign});
  }
}

// The corner comes first, since the other blocks take its verdict.
void schedule(Plan& plan, const Border& p) {
  const int n = p.l11.rows, m = p.l22.rows;
  const View corner = submatrix(p.l, n, n, m, m);
  const bool updates = m > 0 && p.v.rows > 0;
  if (updates) schedule(plan, Update{p.batch, p.l22, p.v, corner});
  const View verdict = m > 0 ? submatrix(updates ? corner : p.l22, m - 1, m - 1, 1, 1) : View{};
  const auto move = [&](const View& from, const View& to) {
    if (to.rows > 0 && to.cols > 0)
      plan.add(DifferenceArguments{p.batch, from, {}, verdict, lower(to)});
  };
  if (!updates) move(lower(p.l22), corner);
  move(p.l21, submatrix(p.l, n, 0, m, n));
  move(lower(p.l11), submatrix(p.l, 0, 0, n, n + m));
}

}  // namespace mlx_cholesky::plan
