#include "primitives/banded_blocks.h"

#include "graph/masks.h"
#include "primitives/primitives.h"

namespace mlx_cholesky {
namespace {

mx::array product(const mx::array& a, const mx::array& b, mx::Stream s) {
  return multiply({a}, {b}, Triangle::kFull, s);
}

mx::array minus_product(const mx::array& x, const mx::array& a, const mx::array& b, mx::Stream s) {
  return add_product(x, -1, {a}, {b}, Triangle::kFull, s);
}

// The first or the second half along an axis.
mx::array half_of(const mx::array& x, int axis, int which, mx::Stream s) {
  const int length = x.shape(axis) / 2;
  return cropped(x, axis, which * length, (which + 1) * length, s);
}

mx::array quarter_of(const mx::array& x, int row, int col, mx::Stream s) {
  return half_of(half_of(x, -2, row, s), -1, col, s);
}

// [A B; B^T C].
mx::array symmetric_of(const mx::array& a, const mx::array& b, const mx::array& c, mx::Stream s) {
  return mx::concatenate(
      {mx::concatenate({a, b}, -1, s), mx::concatenate({transposed(b, s), c}, -1, s)}, -2, s);
}

mx::array block_diagonal(const mx::array& a, const mx::array& b, mx::Stream s) {
  const int m = a.shape(-1);
  return mx::concatenate({padded(a, -1, 0, m, s), padded(b, -1, m, 0, s)}, -2, s);
}

// With `count` more matrices along axis -3, which have ones on the first `ones` of their diagonal.
mx::array with_identities(const mx::array& x, int count, int ones, mx::Stream s) {
  if (count == 0) return x;
  mx::Shape shape = x.shape();
  shape.end()[-3] = count;
  const auto identity =
      padded(mx::eye(x.shape(-2), ones, 0, x.dtype(), s), -1, 0, x.shape(-1) - ones, s);
  return mx::concatenate({x, mx::broadcast_to(identity, shape, s)}, -3, s);
}

// What eliminating the block between two links leaves: its pivot, L^-1 times its couplings to its
// two neighbours, and the link between those.
struct Eliminated {
  Operand l;
  mx::array couplings;
  mx::array link;
};

Eliminated by_cholesky(const mx::array& a, const mx::array& b, mx::Stream s) {
  const auto pivot = mx::add(quarter_of(a, 1, 1, s), quarter_of(b, 0, 0, s), s);
  const Operand l{factor(pivot, /*with_info=*/false, s)[0], Triangle::kLower};
  const auto w = solve(
      l, mx::concatenate({transposed(quarter_of(a, 0, 1, s), s), quarter_of(b, 0, 1, s)}, -1, s),
      s);
  const auto rest = block_diagonal(quarter_of(a, 0, 0, s), quarter_of(b, 1, 1, s), s);
  return {l, w, minus_product(rest, transposed(w, s), w, s)};
}

// The rows that are left are often singular, so that their own QR has no derivative. They are only
// projected off the pivot's columns, and so each level has as many rows as the last. A second pass
// makes Q orthogonal to within rounding.
Eliminated by_projection(const mx::array& a, const mx::array& b, mx::Stream s) {
  const auto columns =
      transposed(mx::concatenate({half_of(a, -1, 1, s), half_of(b, -1, 0, s)}, -2, s), s);
  const Operand first{update(std::nullopt, columns, /*downdate=*/false, s), Triangle::kLower};
  const auto rough = solve(first, columns, s);
  const auto gram = multiply({rough}, {transposed(rough, s)}, Triangle::kFull, s);
  const Operand second{factor(gram, /*with_info=*/false, s)[0], Triangle::kLower};
  const auto q = solve(second, rough, s);
  const auto rest = block_diagonal(half_of(a, -1, 0, s), half_of(b, -1, 1, s), s);
  const auto w = product(q, rest, s);
  return {{multiply(first, second, Triangle::kLower, s), Triangle::kLower},
          w,
          minus_product(rest, transposed(q, s), w, s)};
}

// Odd-even elimination. Link t is over blocks t - 1 and t: a 2 m x 2 m term of A, or rows of M. The
// result has A^-1 over the same pairs, with zeros for the blocks beyond both ends.
mx::array inverse_pairs(const mx::array& links, decltype(by_cholesky)* eliminate, mx::Stream s) {
  const int count = links.shape(-3), m = links.shape(-1) / 2;
  if (count == 1) return mx::zeros(stack_shape({links}, 2 * m, 2 * m), links.dtype(), s);
  const auto twos = mx::unflatten(with_identities(links, count % 2, m, s), -3, {-1, 2}, s);
  const auto each = [&](int which) { return without_axes(half_of(twos, -3, which, s), -3, 1, s); };
  const Eliminated e = eliminate(each(0), each(1), s);
  const auto outer = inverse_pairs(e.link, eliminate, s);

  const Operand lt = transposed(e.l, s);
  const auto beside = mx::negative(solve(lt, product(e.couplings, outer, s), s), s);
  const auto own =
      solve(lt, minus_product(invert(e.l.values, s), e.couplings, transposed(beside, s), s), s);
  const auto on = scaled(plus_transpose(own, s), 0.5, s);
  const auto pairs = mx::concatenate(
      {symmetric_of(quarter_of(outer, 0, 0, s), transposed(half_of(beside, -1, 0, s), s), on, s),
       symmetric_of(on, half_of(beside, -1, 1, s), quarter_of(outer, 1, 1, s), s)},
      -2, s);
  const auto all = mx::flatten(mx::unflatten(pairs, -2, {2, 2 * m}, s), -4, -3, s);
  return cropped(all, -3, 0, count, s);
}

// Each block's link to the next.
mx::array links_of(const Band& band, const Arrays& matrix, mx::Stream s) {
  if (band.form == Band::kRows) return to_blocks(band, matrix[0], s);
  const int m = band.block();
  const auto link = [&](const mx::array& on, const mx::array& above) {
    return symmetric_of(on, above, mx::zeros_like(on, s), s);
  };
  if (band.form == Band::kBlocks) {
    const auto blocks = [&](const mx::array& x) {
      return mx::unflatten(x, -2, {band.blocks(), m}, s);
    };
    const auto on = blocks(matrix[0]), below = blocks(padded(matrix[1], -2, 0, m, s));
    return link(spread(on, below, s), transposed(spread(below, on, s), s));
  }
  const auto rows = to_blocks(band, matrix[0], s), on = half_of(rows, -1, 0, s);
  return link(mx::add(on, transposed(off_diagonal({on, Triangle::kUpper}, s), s), s),
              half_of(rows, -1, 1, s));
}

}  // namespace

// mx::pad has no vmap.
mx::array padded(const mx::array& x, int axis, int before, int after, mx::Stream s) {
  const auto zeros = [&](int length) {
    mx::Shape shape = x.shape();
    shape.end()[axis] = length;
    return mx::broadcast_to(mx::array(0.0, x.dtype()), shape, s);
  };
  Arrays parts{x};
  if (before > 0) parts.insert(parts.begin(), zeros(before));
  if (after > 0) parts.push_back(zeros(after));
  return mx::concatenate(parts, axis, s);
}

mx::array cropped(const mx::array& x, int axis, int first, int last, mx::Stream s) {
  mx::Shape start(x.ndim(), 0), stop = x.shape();
  start.end()[axis] = first;
  stop.end()[axis] = last;
  return mx::slice(x, std::move(start), std::move(stop), s);
}

mx::array inside(const Band& band, const mx::array& rows, mx::Stream s) {
  const int steps = band.order / band.step;
  const auto room = mx::reshape(mx::arange(band.order, 0, -band.step, s), {steps, 1, 1}, s);
  const auto by_steps = mx::unflatten(rows, -2, {steps, band.height}, s);
  return mx::flatten(keep(mx::less(mx::arange(band.width, s), room, s), by_steps, s), -3, -2, s);
}

// With `step` more entries after each step's rows, the next step's come that much further right.
mx::array to_blocks(const Band& band, const mx::array& rows, mx::Stream s) {
  const int m = band.block(), steps = band.order / band.step, group = m / band.step;
  auto x = mx::unflatten(inside(band, rows, s), -2, {steps, band.height}, s);
  x = with_identities(x, band.blocks() * group - steps, band.step, s);
  x = padded(x, -1, 0, 2 * m - band.width, s);
  if (group == 1) return x;
  x = padded(mx::flatten(x, -2, -1, s), -1, 0, band.step, s);
  x = mx::flatten(mx::unflatten(x, -2, {band.blocks(), group}, s), -2, -1, s);
  return mx::unflatten(cropped(x, -1, 0, group * band.height * 2 * m, s), -1,
                       {group * band.height, 2 * m}, s);
}

mx::array from_blocks(const Band& band, int m, const mx::array& blocks, mx::Stream s) {
  const int group = m / band.step, entries = band.height * 2 * m;
  mx::array x = blocks;
  if (group > 1) {
    x = mx::flatten(mx::unflatten(x, -2, {-1, group * band.height}, s), -2, -1, s);
    x = mx::unflatten(padded(x, -1, 0, m, s), -1, {group, entries + band.step}, s);
    x = mx::unflatten(cropped(x, -1, 0, entries, s), -1, {band.height, 2 * m}, s);
    x = mx::flatten(cropped(x, -1, 0, band.width, s), -4, -2, s);
  }
  return part(x, {0, band.order / band.step * band.height}, {0, band.width}, s);
}

mx::array pairs_of(const mx::array& inverse, mx::Stream s) {
  const auto rows = mx::unflatten(inverse, -2, {-1, inverse.shape(-1) / 2}, s);
  const auto next = padded(cropped(half_of(rows, -1, 0, s), -3, 1, rows.shape(-3), s), -3, 0, 1, s);
  return mx::concatenate(
      {rows, mx::concatenate({transposed(half_of(rows, -1, 1, s), s), next}, -1, s)}, -2, s);
}

mx::array composed_inverse(const Band& band, const Arrays& matrix, mx::Stream s) {
  const auto links = padded(links_of(band, matrix, s), -3, 1, 0, s);
  const auto pairs =
      inverse_pairs(links, band.form == Band::kRows ? by_projection : by_cholesky, s);
  return mx::flatten(half_of(cropped(pairs, -3, 1, pairs.shape(-3), s), -2, 0, s), -3, -2, s);
}

}  // namespace mlx_cholesky
