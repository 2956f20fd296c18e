#include "ops/banded.h"

#include "ops/checks.h"
#include "primitives/banded_blocks.h"

namespace mlx_cholesky {
namespace {

// The kernels count rows in 32 bits, a little beyond the last.
constexpr int64_t kMostRows = 1 << 30;

mx::array reversed(const mx::array& x, int axis, mx::Stream s) {
  if (x.shape(axis) <= 1) return x;
  mx::Shape start(x.ndim(), 0), stop = x.shape(), strides(x.ndim(), 1);
  start.end()[axis] = -1;
  stop.end()[axis] = -x.shape(axis) - 1;
  strides.end()[axis] = -1;
  return mx::slice(x, start, stop, strides, s);
}

void check_series(std::string_view op, std::string_view form, const mx::array& x, int axes,
                  mx::Stream s) {
  check_dtype(op, x);
  if (rank(x) < axes) refuse(op, form, ". Received array with shape ", x.shape(), ".");
  if (axes == 2 ? x.shape(-1) > kMostRows : int64_t{x.shape(-3)} * x.shape(-2) > kMostRows) {
    refuse(op, "A series has at most 2^30 rows. Received array with shape ", x.shape(), ".");
  }
  check_stream(op, x.dtype(), s);
}

void check_has_shapes(std::string_view op, const mx::array& x, mx::Stream s) {
  if (is_shapeless(x, s))
    refuse(op, "The work depends on the length, so shapeless compilation is not supported.");
}

Banded factor_of(std::string_view op, const Band& band, const Arrays& matrix, mx::Stream s) {
  check_has_shapes(op, matrix[0], s);
  return banded_factor(band, matrix, s);
}

}  // namespace

BandedFactor::BandedFactor(std::string_view op, const Band& band, const Arrays& matrix,
                           mx::Stream s)
    : f_(factor_of(op, band, matrix, s)),
      s_(s),
      blocks_(band.order / band.step),
      size_(band.step) {}

BandedFactor BandedFactor::of_bands(const mx::array& bands, bool upper, mx::Stream s) {
  constexpr std::string_view op = "banded.cholesky";
  check_series(op, "bands must have shape (..., w + 1, n)", bands, 2, s);
  if (bands.shape(-2) == 0)
    refuse(op, "bands must have a row for the diagonal. Received array with shape ", bands.shape(),
           ".");
  const int n = bands.shape(-1), width = std::clamp(n, 1, bands.shape(-2));
  const auto lower = upper ? reversed(reversed(bands, -1, s), -2, s) : bands;
  BandedFactor result(op, {Band::kBands, n, 1, 1, width},
                      {transposed(cropped(lower, -2, 0, width, s), s)}, s);
  result.is_reversed_ = upper;
  return result;
}

BandedFactor BandedFactor::of_blocks(const mx::array& diagonal, const mx::array& below,
                                     mx::Stream s) {
  constexpr std::string_view op = "banded.cholesky_blocks";
  check_series(op, "diagonal must have shape (..., T, m, m)", diagonal, 3, s);
  check_series(op, "below must have shape (..., T - 1, m, m)", below, 3, s);
  const int count = diagonal.shape(-3), m = diagonal.shape(-1), step = std::max(m, 1);
  if (diagonal.shape(-2) != m || below.shape(-3) != std::max(count - 1, 0) ||
      below.shape(-2) != m || below.shape(-1) != m) {
    refuse(op, "diagonal and below must have shapes (..., T, m, m) and (..., T - 1, m, m). ",
           "Received arrays with shapes ", diagonal.shape(), " and ", below.shape(), ".");
  }
  const mx::Dtype dtype = common_dtype(op, {diagonal, below}, s);
  Arrays matrix;
  for (const mx::array& x : {diagonal, below})
    matrix.push_back(mx::flatten(mx::astype(x, dtype, s), -3, -2, s));
  common_batch(op, "diagonal and below", batch_shape(matrix[0]), batch_shape(matrix[1]));
  BandedFactor result(op, {Band::kBlocks, count * m, step, step, 2 * step}, matrix, s);
  result.blocks_ = count;
  result.size_ = m;
  return result;
}

BandedFactor BandedFactor::of_rows(const mx::array& rows, int step, mx::Stream s) {
  constexpr std::string_view op = "banded.qr";
  check_series(op, "rows must have shape (..., T, r, width)", rows, 3, s);
  if (step < 1 || step > std::min(rows.shape(-2), rows.shape(-1))) {
    refuse(op, "step must be at least 1, and at most both r and width. Received ", step,
           " for rows with shape ", rows.shape(), ".");
  }
  const int n = rows.shape(-3) * step, width = std::clamp(n, step, rows.shape(-1));
  return {op,
          {Band::kRows, n, rows.shape(-2), step, width},
          {cropped(mx::flatten(rows, -3, -2, s), -1, 0, width, s)},
          s};
}

mx::array BandedFactor::in_order(const mx::array& x, int axis) const {
  return is_reversed_ ? mx::contiguous(reversed(x, axis, s_), /*allow_col_major=*/false, s_) : x;
}

// A float32 factor would spoil a float64 solution, so for that the matrix is factored again.
mx::array BandedFactor::apply(std::string_view op, decltype(banded_solve)* method,
                              const mx::array& b, int rows) const {
  if (b.ndim() == 0 || b.shape(b.ndim() == 1 ? -1 : -2) != rows) {
    refuse(op, "b must have shape (", rows, ",) or (..., ", rows,
           ", k). Received array with shape ", b.shape(), ".");
  }
  check_has_shapes(op, b, s_);
  const mx::Dtype dtype = common_dtype(op, {f_.factor, b}, s_);
  const auto columns = mx::astype(b.ndim() == 1 ? mx::expand_dims(b, -1, s_) : b, dtype, s_);
  common_batch(op, "the factor and b", batch_shape(f_.factor), batch_shape(columns));
  Arrays matrix = f_.matrix;
  for (mx::array& x : matrix) x = mx::astype(x, dtype, s_);
  const Banded f = dtype == f_.factor.dtype() ? f_ : banded_factor(f_.band, matrix, s_);
  const auto x = rows == 0
                     ? mx::zeros(stack_shape({f.factor, columns}, 0, columns.shape(-1)), dtype, s_)
                     : in_order(method(f, in_order(columns, -2), s_), -2);
  return b.ndim() == 1 ? mx::squeeze(x, -1, s_) : x;
}

mx::array BandedFactor::solve(const mx::array& b) const {
  return apply("banded.solve", banded_solve, b, f_.band.order);
}

mx::array BandedFactor::lstsq(const mx::array& b) const {
  if (f_.band.form != Band::kRows)
    refuse("banded.lstsq", "Only a factor from banded.qr has the rows for least squares.");
  return apply("banded.lstsq", banded_least_squares, b, f_.matrix[0].shape(-2));
}

mx::array BandedFactor::logdet() const {
  if (f_.band.order == 0) return mx::zeros(batch_shape(f_.factor), f_.factor.dtype(), s_);
  return as_entries(banded_log_determinant(f_, s_), s_);
}

std::pair<mx::array, mx::array> BandedFactor::inverse_blocks() const {
  if (f_.band.order == 0) {
    const auto none = [&](int count) {
      mx::Shape shape = stack_shape({f_.factor}, count, size_);
      shape.push_back(size_);
      return mx::zeros(shape, f_.factor.dtype(), s_);
    };
    return {none(blocks_), none(std::max(blocks_ - 1, 0))};
  }
  const auto rows = mx::unflatten(band_of_inverse(f_, 2 * size_, s_), -2, {blocks_, size_}, s_);
  const auto above = cropped(cropped(rows, -3, 0, blocks_ - 1, s_), -1, size_, 2 * size_, s_);
  return {in_order(cropped(rows, -1, 0, size_, s_), -3), in_order(transposed(above, s_), -3)};
}

}  // namespace mlx_cholesky
