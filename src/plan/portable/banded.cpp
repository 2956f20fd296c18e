// Banded matrices, by nested dissection. Each level eliminates its runs of blocks side by side, and
// leaves the next a shorter series of the same kind, over the separators between the runs.
//
// Small blocks take one dispatch for each level. Large ones are in runs of two, which is odd-even
// elimination, and a level is a few dense problems with its runs as one more batch axis.

#include "plan/banded.h"

#include "plan/portable/banded_records.h"
#include "plan/portable/product_records.h"

namespace mlx_cholesky::plan {

namespace {

bool is_small(const Band& band) {
  return band.block() <= kLargestRunBlock;
}

// Longer runs make fewer levels, but each has a longer serial chain. That chain is all of the time
// of a level that is too short to fill the GPU. The factor's layout depends on this, so it is no
// setting, and takes no account of the batch.
int run_length(int size, int count) {
  if (size > kLargestRunBlock) return 2;
  const int in_short_level = size == 1 ? 16 : size == 2 ? 8 : 4;
  const int length = count < 1 << 15 ? in_short_level : size <= 4 ? 16 : 8;
  return count < 2 * length ? count + 1 : length;
}

std::vector<Level> levels_of(const Band& band) {
  std::vector<Level> levels;
  const int size = band.block(), all = band.blocks();
  for (int count = all; count > 0; count = levels.back().runs - 1) {
    const int spacing = levels.empty() ? 1 : levels.back().spacing * levels.back().length;
    const int length = run_length(size, count);
    levels.push_back({band.order, size, count, spacing, length, count / length + 1, all - count});
  }
  return levels;
}

// A level reads what the last one left, so two buffers take turns.
std::string in_turn(const std::string& name, size_t level) {
  return name + (level % 2 == 0 ? " of even levels" : " of odd levels");
}

Series scratch_series(Plan& plan, const std::string& name, const Batch& batch, int64_t count,
                      int rows, int cols) {
  if (count * rows > std::numeric_limits<int>::max()) {
    throw std::length_error("[mlx_cholesky] The series is too large for a GPU.");
  }
  const View all = plan.add_scratch(name, batch, static_cast<int>(count * rows), cols);
  return {submatrix(all, 0, 0, rows, cols), long{rows} * cols};
}

// A part of each matrix, with a diagonal of its own.
Series part(Series series, int row, int col, int rows, int cols) {
  series.view = submatrix(series.view, row, col, rows, cols);
  series.view.diagonal = 0;
  return series;
}

// From matrix number `first` on.
Series from(Series series, long first) {
  series.view.offset += first * series.stride;
  return series;
}

Series transposed(const Series& series) {
  return {plan::transposed(series.view), series.stride};
}

// An array's rows, so many to a matrix.
Series by_rows(const View& view, int rows) {
  return {submatrix(view, 0, 0, rows, view.cols), rows * view.row_stride};
}

Symmetric given_matrix(const BandedFactor& p) {
  const int m = p.band.block();
  if (p.band.form == Band::kBlocks) return {by_rows(p.a, m), {}, by_rows(p.other, m)};
  // A(i, j) is entry i - j of row j.
  Series columns{p.a, m * p.a.row_stride};
  columns.view.row_stride = p.a.col_stride;
  columns.view.col_stride = p.a.row_stride - p.a.col_stride;
  Series below = part(columns, m, 0, m, m);
  below.view = upper(below.view);
  below.view.diagonal = m + 1 - p.band.width;
  return {part(columns, 0, 0, m, m), {}, below};
}

// Each run's share is 2 m x 2 m, and separator t lies between runs t and t + 1.
Symmetric reduced_matrix(const Series& shares, const Series& between, int m) {
  return {part(shares, m, m, m, m), from(part(shares, 0, 0, m, m), 1), from(between, 1)};
}

Staircase reduced_rows(const Series& shares, int m) {
  return {from(shares, 1), 2 * m, m};
}

// Dense problems on the first `count` matrices of some series.
struct Dense {
  View each(const Series& series) const { return stepping(series.view, batch(), series.stride); }
  Batch batch() const { return with_axis(outer, count); }

  // X = L^-1 B, or L^-T B.
  void solve(const Series& l, bool transposes, const Series& b, const Series& x) const {
    schedule(plan,
             Solve{batch(), each(transposes ? transposed(l) : l), each(b), each(x), transposes});
  }

  // C -= A B.
  void subtract(const Series& a, const Series& b, const Series& c) const {
    if (count > 0)
      schedule(plan, Product{batch(), each(a), each(transposed(b)), each(c), each(c), -1});
  }

  void copy(const Series& a, const Series& c) const {
    if (count > 0) plan.add(DifferenceArguments{.batch = batch(), .a = each(a), .c = each(c)});
  }

  Plan& plan;
  Batch outer;
  int64_t count;
};

// A level of large blocks. The factor has a matrix [L V^T U^T] for each eliminated block.
struct OddEven {
  OddEven(Plan& plan, const Batch& batch, const Level& level, View factor)
      : m(level.size),
        spacing(level.spacing),
        all{plan, batch, (level.count + 1) / 2},
        with_right{plan, batch, level.count / 2},
        with_left{plan, batch, all.count - 1},
        with_both{plan, batch, std::max(0, level.count / 2 - 1)} {
    factor.row_stride = 3 * m;
    slots = from(by_rows(submatrix(factor, 0, 0, m, 3 * m), m), level.done);
    l = part(slots, 0, 0, m, m);
    v = part(slots, 0, m, m, m);
    u = part(slots, 0, 2 * m, m, m);
    couplings = part(slots, 0, m, m, 2 * m);
  }

  // Of a matrix with a row for each variable: the eliminated blocks, and the separators after them.
  Series eliminated(const View& x) const { return every_other(x, spacing - 1); }
  Series separators(const View& x) const { return every_other(x, 2L * spacing - 1); }

  Series every_other(const View& x, long first) const {
    const Series blocks = from(by_rows(x, m), first);
    return {blocks.view, 2L * spacing * blocks.stride};
  }

  int m, spacing;
  Dense all, with_right, with_left, with_both;  // the blocks that have such separators
  Series slots, l, v, u, couplings;
};

Tasks gather_tasks(const Batch& batch, const Level& level, const Series& fronts) {
  return tasks_of(batch, level.runs * ceil_div(fronts.view.rows, kGatherRows) * fronts.view.cols);
}

void keep_pivots(const OddEven& e, const BandedFactor& p, const Level& level,
                 const Series& triangles) {
  const View reciprocals = submatrix(p.factor, 3 * e.m, level.done * e.m, 1, level.count * e.m);
  e.all.plan.add(BandedPivotsArguments{
      p.batch, tasks_of(p.batch, e.all.count * ceil_div(e.m, kGatherRows)), level,
      p.band.form == Band::kRows ? p.other : View{}, triangles, e.slots, reciprocals});
}

Symmetric eliminate(Plan& plan, const BandedFactor& p, const Level& level, const std::string& name,
                    const Symmetric& a) {
  const int m = level.size;
  if (is_small(p.band)) {
    const Series shares = scratch_series(plan, name, p.batch, level.runs, 2 * m, 2 * m);
    plan.add(BandedCholeskyArguments{p.batch, tasks_of(p.batch, level.runs), level, a, p.factor,
                                     shares.view});
    return reduced_matrix(shares, transposed(part(shares, 0, m, m, m)), m);
  }
  const OddEven e(plan, p.batch, level, p.factor);
  const Series fronts = scratch_series(plan, name, p.batch, level.runs, 3 * m, 3 * m);
  const Series pivots = scratch_series(plan, "pivots", p.batch, e.all.count, m, m);
  plan.add(BandedFrontArguments{p.batch, gather_tasks(p.batch, level, fronts), level, a, fronts});
  schedule(plan, Factor{e.all.batch(), e.all.each(part(fronts, 0, 0, m, m)), e.all.each(pivots)});
  keep_pivots(e, p, level, pivots);
  e.all.solve(e.l, false, part(fronts, 0, m, m, 2 * m), e.couplings);
  const Series shares = part(fronts, m, m, 2 * m, 2 * m);
  if (level.runs > 1)
    e.all.subtract(transposed(e.couplings), e.couplings, {lower(shares.view), shares.stride});
  return reduced_matrix(shares, part(shares, m, 0, m, m), m);
}

Staircase eliminate(Plan& plan, const BandedFactor& p, const Level& level, const std::string& name,
                    const Staircase& stairs) {
  const int m = level.size;
  if (is_small(p.band)) {
    const Series shares = scratch_series(plan, name, p.batch, level.runs, 2 * m, 2 * m);
    plan.add(BandedQrArguments{p.batch, tasks_of(p.batch, level.runs), level, stairs, p.other,
                               p.factor, shares.view});
    return reduced_rows(shares, m);
  }
  const Dense runs{plan, p.batch, level.runs};
  const Series fronts =
      scratch_series(plan, "fronts", p.batch, level.runs, 2 * stairs.rows.view.rows, 3 * m);
  const Series triangles = scratch_series(plan, name, p.batch, level.runs, 3 * m, 3 * m);
  plan.add(
      BandedRowsArguments{p.batch, gather_tasks(p.batch, level, fronts), level, stairs, fronts});
  schedule(plan, Update{runs.batch(), {}, runs.each(transposed(fronts)), runs.each(triangles)});
  keep_pivots(OddEven(plan, p.batch, level, p.factor), p, level, triangles);
  return reduced_rows(transposed(part(triangles, m, m, 2 * m, 2 * m)), m);
}

void eliminate_all(Plan& plan, const BandedFactor& p, auto matrix) {
  size_t index = 0;
  for (const Level& level : levels_of(p.band)) {
    matrix = eliminate(plan, p, level, in_turn("shares", index++), matrix);
  }
}

void solve_by_runs(Plan& plan, const BandedSolve& p) {
  const std::vector<Level> levels = levels_of(p.band);
  const int m = p.band.block(), k = p.x.cols;
  const View y = plan.add_scratch("y", p.batch, p.factor.cols, k);
  View addend{};
  for (size_t i = 0; i < levels.size(); ++i) {
    const View reduced = plan.add_scratch(in_turn("shares", i), p.batch, levels[i].runs * m, k);
    plan.add(BandedForwardArguments{p.batch, tasks_of(p.batch, int64_t{levels[i].runs} * k),
                                    levels[i], p.factor, i == 0 ? p.b : p.x,
                                    std::exchange(addend, reduced), p.x, y, reduced});
  }
  for (size_t i = levels.size(); i-- > 0;) {
    plan.add(BandedBackwardArguments{p.batch, tasks_of(p.batch, int64_t{levels[i].runs} * k),
                                     levels[i], p.factor, y, p.x});
  }
}

void solve_odd_even(Plan& plan, const BandedSolve& p) {
  const std::vector<Level> levels = levels_of(p.band);
  const bool is_ragged = p.x.rows < p.factor.cols;
  const View x =
      is_ragged ? plan.add_scratch("whole blocks", p.batch, p.factor.cols, p.x.cols) : p.x;
  plan.add(DifferenceArguments{.batch = p.batch, .a = p.b, .c = x});
  for (const Level& level : levels) {
    const OddEven e(plan, p.batch, level, p.factor);
    const Series own = e.eliminated(x), separators = e.separators(x);
    e.all.solve(e.l, false, own, own);
    e.with_right.subtract(transposed(e.u), own, separators);
    e.with_left.subtract(from(transposed(e.v), 1), from(own, 1), separators);
  }
  for (size_t i = levels.size(); i-- > 0;) {
    const OddEven e(plan, p.batch, levels[i], p.factor);
    const Series own = e.eliminated(x), separators = e.separators(x);
    e.with_right.subtract(e.u, separators, own);
    e.with_left.subtract(from(e.v, 1), separators, from(own, 1));
    e.all.solve(e.l, true, own, own);
  }
  if (is_ragged) plan.add(DifferenceArguments{.batch = p.batch, .a = x, .c = p.x});
}

// The recurrence of banded_inverse.metal. `beside` is [Z(t, left) Z(t, right)].
void invert_odd_even(Plan& plan, const BandedInverse& p, const Level& level) {
  const OddEven e(plan, p.batch, level, p.factor);
  const int m = e.m;
  const auto scratch = [&](const char* name, int cols) {
    return scratch_series(plan, name, p.batch, e.all.count, m, cols);
  };
  const auto side = [m](const Series& pair, int which) { return part(pair, 0, which * m, m, m); };
  const Series beside = scratch("beside", 2 * m), inverse = scratch("inverse", m);
  const Series own = e.eliminated(p.z), separators = e.separators(p.z);
  const Series on = side(separators, 0), between = side(separators, 1);

  e.all.copy({}, beside);
  e.with_left.subtract(from(e.v, 1), on, from(side(beside, 0), 1));
  e.with_right.subtract(e.u, on, side(beside, 1));
  e.with_both.subtract(from(e.u, 1), transposed(between), from(side(beside, 0), 1));
  e.with_both.subtract(from(e.v, 1), between, from(side(beside, 1), 1));
  e.all.solve(e.l, true, beside, beside);
  e.all.copy(side(beside, 1), side(own, 1));
  e.with_left.copy(transposed(from(side(beside, 0), 1)), between);

  schedule(plan, Invert{e.all.batch(), e.all.each(e.l), p.one, e.all.each(inverse)});
  e.all.subtract(e.couplings, transposed(beside), inverse);
  e.all.solve(e.l, true, inverse, side(own, 0));
}

// A product of no columns mirrors each lower triangle.
void mirror_diagonal(Plan& plan, const BandedInverse& p) {
  const int m = p.band.block();
  const Dense all{plan, p.batch, p.band.blocks()};
  const View on = lower(all.each(part(by_rows(p.z, m), 0, 0, m, m)));
  const View none = submatrix(p.factor, 0, 0, m, 0);
  schedule(plan, Product{all.batch(), none, none, on, on, 1, /*mirrored=*/true});
}

// Large blocks need a batch axis of their own. If none is free, the first is taken entry by entry.
template <typename Problem>
bool took_apart(Plan& plan, const Problem& p, std::initializer_list<View Problem::*> views) {
  if (is_small(p.band) || p.batch.axes < kBatchAxes) return false;
  for (long index = 0; index < p.batch.shape[0]; ++index) {
    Problem slice = p;
    slice.batch.count /= p.batch.shape[0];
    std::shift_left(slice.batch.shape, slice.batch.shape + slice.batch.axes--, 1);
    for (const auto member : views) {
      View& view = slice.*member;
      view.offset += index * view.batch_strides[0];
      *std::shift_left(view.batch_strides, view.batch_strides + kBatchAxes, 1) = 0;
    }
    schedule(plan, slice);
  }
  return true;
}

}  // namespace

void schedule(Plan& plan, const BandedFactor& p) {
  if (took_apart(plan, p, {&BandedFactor::a, &BandedFactor::other, &BandedFactor::factor})) return;
  if (p.band.form != Band::kRows) return eliminate_all(plan, p, given_matrix(p));
  const int rows = p.band.block() / p.band.step * p.band.height;
  eliminate_all(plan, p, Staircase{by_rows(p.a, rows), p.band.height, p.band.step});
}

void schedule(Plan& plan, const BandedSolve& p) {
  if (took_apart(plan, p, {&BandedSolve::factor, &BandedSolve::b, &BandedSolve::x})) return;
  is_small(p.band) ? solve_by_runs(plan, p) : solve_odd_even(plan, p);
}

void schedule(Plan& plan, const BandedInverse& p) {
  if (took_apart(plan, p, {&BandedInverse::factor, &BandedInverse::z})) return;
  const std::vector<Level> levels = levels_of(p.band);
  for (auto level = levels.rbegin(); level != levels.rend(); ++level) {
    if (is_small(p.band)) {
      plan.add(
          BandedInverseArguments{p.batch, tasks_of(p.batch, level->runs), *level, p.factor, p.z});
    } else {
      invert_odd_even(plan, p, *level);
    }
  }
  if (!is_small(p.band)) mirror_diagonal(plan, p);
}

void schedule(Plan& plan, const BandedProduct& p) {
  constexpr BandProduct kResults[] = {kBand, kShort, kTall};
  // Where the GPU is full anyway, a thread takes several rows for the price of finding its place.
  const int64_t rows = std::clamp<int64_t>(p.batch.count * p.c.rows * p.c.cols >> 18, 1, 8);
  plan.add(BandedProductArguments{p.batch, tasks_of(p.batch, ceil_div(p.c.rows, rows) * p.c.cols),
                                  p.a, p.b, p.c, p.band.height, p.band.step,
                                  kResults[static_cast<int>(p.result)]});
}

}  // namespace mlx_cholesky::plan
