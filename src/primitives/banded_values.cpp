#include "primitives/banded_values.h"

#include "cpu/banded.h"
#include "gpu/banded.h"
#include "graph/matrix_primitive.h"
#include "graph/once.h"

namespace mlx_cholesky {
namespace {

// One thread adds up the terms of an entry of Y X^T, so it gets at most this many.
constexpr int kMostColumns = 256;

// The inputs are two arrays of the matrix, the factor and B, or the factor alone.
class Elimination : public ConstantPrimitive {
 public:
  enum Job { kFactor, kSolve, kInverse };

  static mx::array of(Job job, const Band& band, Arrays inputs, mx::Stream s) {
    for (mx::array& x : inputs) x = mx::stop_gradient(x, s);
    return add_node(std::make_shared<Elimination>(s, job, band), inputs)[0];
  }

  Elimination(mx::Stream stream, Job job, const Band& band)
      : ConstantPrimitive(stream), job_(job), band_(band) {}

  const char* name() const override {
    return job_ == kFactor  ? "BandedFactor"
           : job_ == kSolve ? "BandedSubstitution"
                            : "BandedBlocks";
  }

  void eval_kernels(const Arrays& in, Arrays& out) override {
    if (job_ == kInverse) return gpu::banded_inverse(band_, in[0], out[0], stream());
    (job_ == kFactor ? gpu::banded_factor : gpu::banded_solve)(band_, in[0], in[1], out[0],
                                                               stream());
  }

 private:
  void eval_lapack(const Arrays& in, Arrays& out) override {
    if (job_ == kInverse) return cpu::banded_inverse(band_, in[0], out[0], stream());
    (job_ == kFactor ? cpu::banded_factor : cpu::banded_solve)(band_, in[0], in[1], out[0],
                                                               stream());
  }

  bool merges_with(const Primitive& other) const override {
    const auto& that = static_cast<const Elimination&>(other);
    return job_ == that.job_ && band_ == that.band_;
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    const int m = band_.block(), whole = band_.blocks() * m;
    if (job_ == kSolve) return {stack_shape(inputs, band_.order, inputs[1].shape(-1))};
    return {job_ == kFactor ? stack_shape(inputs, 3 * m + 1, whole)
                            : stack_shape(inputs, whole, 2 * m)};
  }

  Arrays apply(const Arrays& inputs) const override { return {of(job_, band_, inputs, stream())}; }

  Job job_;
  Band band_;
};

// Each of the three products is a gradient of trace(Y^T M X), and so their derivatives are each
// other. The inputs are the other two of M, X and Y, in that order.
class BandProduct : public MatrixPrimitive {
 public:
  static mx::array of(BandResult result, const Band& band, const Arrays& inputs, mx::Stream s) {
    return add_node(std::make_shared<BandProduct>(s, result, band), inputs)[0];
  }

  BandProduct(mx::Stream stream, BandResult result, const Band& band)
      : MatrixPrimitive(stream), result_(result), band_(band) {}

  const char* name() const override { return "BandedProduct"; }

  void eval_kernels(const Arrays& in, Arrays& out) override {
    gpu::banded_product(band_, result_, in[0], in[1], out[0], stream());
  }

 private:
  void eval_lapack(const Arrays& in, Arrays& out) override {
    cpu::banded_product(band_, result_, in[0], in[1], out[0], stream());
  }

  Shapes result_shapes(const Arrays& in) const override {
    if (result_ == BandResult::kM) return {stack_shape(in, in[1].shape(-2), band_.width)};
    return {stack_shape(in, result_ == BandResult::kX ? band_.order : in[0].shape(-2),
                        in[1].shape(-1))};
  }

  Arrays apply(const Arrays& inputs) const override {
    return {of(result_, band_, inputs, stream())};
  }

  mx::array push_forward(const Arrays& primals, const Arrays&,
                         const Derivatives& tangents) const override {
    if (!tangents[0]) return apply({primals[0], *tangents[1]})[0];
    const auto first = apply({*tangents[0], primals[1]})[0];
    return tangents[1] ? mx::add(first, apply({primals[0], *tangents[1]})[0], stream()) : first;
  }

  Derivatives pull_back(const Arrays& primals, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>& wanted) const override {
    const int own = static_cast<int>(result_);
    Derivatives gradients(2);
    for (const int input : {0, 1}) {
      if (!wanted[input]) continue;
      const int sought = input + (input >= own);
      Arrays others = primals;
      others.insert(others.begin() + own, cotangent);
      others.erase(others.begin() + sought);
      gradients[input] =
          sum_like(of(BandResult(sought), band_, others, stream()), primals[input], stream());
    }
    return gradients;
  }

  BandResult result_;
  Band band_;
};

}  // namespace

mx::array band_times(const Band& band, const mx::array& m, const mx::array& x, mx::Stream s) {
  return BandProduct::of(BandResult::kY, band, {m, x}, s);
}

mx::array band_transpose_times(const Band& band, const mx::array& m, const mx::array& y,
                               mx::Stream s) {
  return BandProduct::of(BandResult::kX, band, {m, y}, s);
}

mx::array band_of_product(const Band& band, const mx::array& y, const mx::array& x, mx::Stream s) {
  const int k = x.shape(-1), groups = (k - 1) / kMostColumns, first = groups * kMostColumns;
  if (groups <= 0) return BandProduct::of(BandResult::kM, band, {x, y}, s);
  const auto last = [&](const mx::array& v) { return part(v, {0, v.shape(-2)}, {first, k}, s); };
  const auto grouped = [&](const mx::array& v) {
    const auto whole = part(v, {0, v.shape(-2)}, {0, first}, s);
    return mx::swapaxes(mx::unflatten(whole, -1, {groups, kMostColumns}, s), -2, -3, s);
  };
  const auto sums = sum_along(band_of_product(band, grouped(y), grouped(x), s), -3, s);
  return mx::add(without_axes(sums, -3, 1, s), band_of_product(band, last(y), last(x), s), s);
}

mx::array column_squares(const Band& band, const mx::array& m, mx::Stream s) {
  const auto ones = mx::broadcast_to(mx::array(1.0, m.dtype()), {m.shape(-2), 1}, s);
  return band_transpose_times(band, once(mx::square, mx::stop_gradient(m, s), s), ones, s);
}

Banded banded_factor(const Band& band, const Arrays& matrix, mx::Stream s) {
  const auto squares =
      band.form == Band::kRows ? std::optional(column_squares(band, matrix[0], s)) : std::nullopt;
  const Arrays inputs{matrix[0], squares.value_or(matrix.back())};
  return {band, matrix, Elimination::of(Elimination::kFactor, band, inputs, s), squares};
}

mx::array solve_value(const Banded& f, const mx::array& b, mx::Stream s) {
  return Elimination::of(Elimination::kSolve, f.band, {f.factor, b}, s);
}

mx::array inverse_value(const Banded& f, mx::Stream s) {
  return Elimination::of(Elimination::kInverse, f.band, {f.factor}, s);
}

}  // namespace mlx_cholesky
