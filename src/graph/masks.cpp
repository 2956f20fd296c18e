#include "graph/masks.h"

#include "graph/base_primitive.h"
#include "mlx/allocator.h"

namespace mlx_cholesky {
namespace {

// mx::arange, with the length taken from the input's rows in place of being recorded.
class RowNumbers : public mx::Primitive {
 public:
  using Primitive::Primitive;

  const char* name() const override { return "RowNumbers"; }

  bool is_equivalent(const Primitive&) const override { return true; }

  Shapes output_shapes(const Arrays& inputs) override { return {{inputs[0].shape(-2), 1}}; }

  void eval_cpu(const Arrays& inputs, Arrays& outputs) override { eval_gpu(inputs, outputs); }

  void eval_gpu(const Arrays&, Arrays& outputs) override {
    evaluate_like(mx::arange(outputs[0].shape(0), stream()), {}, outputs);
  }

  std::pair<Arrays, std::vector<int>> vmap(const Arrays& inputs,
                                           const std::vector<int>& axes) override {
    const mx::array x = axes[0] < 0 ? inputs[0] : mx::moveaxis(inputs[0], axes[0], 0, stream());
    return {{row_numbers(x, stream())}, {-1}};
  }
};

// mx::diagonal copies, records sizes, and has no second derivative in forward mode.
class Diagonal : public PlainPrimitive {
 public:
  using PlainPrimitive::PlainPrimitive;

  const char* name() const override { return "DiagonalView"; }

  bool is_equivalent(const Primitive&) const override { return true; }

 private:
  void evaluate(const Arrays& inputs, Arrays& outputs) override {
    const mx::array& x = inputs[0];
    if (x.size() == 0) return outputs[0].set_data(mx::allocator::malloc(0));
    if (x.shape(-1) == 1) return outputs[0].copy_shared_buffer(x);
    mx::Strides strides = x.strides();
    strides[x.ndim() - 2] += strides.back();
    outputs[0].copy_shared_buffer(x, strides, {false, false, false}, x.data_size());
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    mx::Shape shape = square_shape(inputs[0]);
    check_size(shape);
    shape.back() = 1;
    return {shape};
  }

  Arrays apply(const Arrays& inputs) const override { return {diagonal(inputs[0], stream())}; }

  mx::array push_forward(const Arrays&, const Arrays&, const Derivatives& tangents) const override {
    return diagonal(*tangents[0], stream());
  }

  Derivatives pull_back(const Arrays&, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    return {diagonal_matrix(cotangent, stream())};
  }
};

// The inputs are those of mx::where, and all of one shape: the mask, the values and zeros.
class Keep : public PlainPrimitive {
 public:
  using PlainPrimitive::PlainPrimitive;

  const char* name() const override { return "Keep"; }

 private:
  void evaluate(const Arrays& inputs, Arrays& outputs) override {
    evaluate_like(mx::where(inputs[0], inputs[2], inputs[2], stream()), inputs, outputs);
  }

  Shapes result_shapes(const Arrays& inputs) const override {
    for (const mx::array& x : inputs) check_fit(x.shape() == inputs[1].shape(), x, inputs[1]);
    return {inputs[1].shape()};
  }

  Arrays apply(const Arrays& inputs) const override {
    return {keep(inputs[0], inputs[1], stream())};
  }

  bool is_constant(size_t input) const override { return input != 1; }

  mx::array push_forward(const Arrays& primals, const Arrays&,
                         const Derivatives& tangents) const override {
    return keep(primals[0], *tangents[1], stream());
  }

  Derivatives pull_back(const Arrays& primals, const Arrays&, const mx::array& cotangent,
                        const std::vector<bool>&) const override {
    return {std::nullopt, keep(primals[0], cotangent, stream())};
  }
};

// A square mask, which compares the number of each entry's row with that of its column.
mx::array square_mask(Elementwise compare, const mx::array& x, mx::Stream s) {
  const auto rows = row_numbers(x, s);
  return combine(compare, rows, transposed(rows, s), s);
}

}  // namespace

mx::array diagonal(const mx::array& x, mx::Stream s) {
  return make_node(std::make_shared<Diagonal>(s), {x}, x.dtype());
}

// Only a shapeless trace needs `x` as an input, which makes the numbers wait for its evaluation.
mx::array row_numbers(const mx::array& x, mx::Stream s) {
  if (!is_shapeless(x, s)) return mx::expand_dims(mx::arange(x.shape(-2), s), 1, s);
  return {{x.shape(-2), 1}, mx::int32, std::make_shared<RowNumbers>(s), {mx::stop_gradient(x, s)}};
}

mx::array keep(const mx::array& mask, const mx::array& x, mx::Stream s) {
  const auto values = spread(x, mask, s);
  const Arrays others =
      mx::broadcast_arrays({mx::stop_gradient(mask, s), mx::array(0.0, x.dtype()), values}, s);
  return make_node(std::make_shared<Keep>(s), {others[0], values, others[1]}, x.dtype());
}

mx::array diagonal_matrix(const mx::array& column, mx::Stream s) {
  return keep(square_mask(mx::equal, column, s), column, s);
}

mx::array dense(const Operand& x, mx::Stream s) {
  if (x.triangle == Triangle::kFull) return x.values;
  const Elementwise inside = x.triangle == Triangle::kLower ? mx::greater_equal : mx::less_equal;
  return keep(square_mask(inside, x.values, s), x.values, s);
}

mx::array off_diagonal(const Operand& x, mx::Stream s) {
  const Elementwise inside = x.triangle == Triangle::kLower ? mx::greater : mx::less;
  return keep(square_mask(inside, x.values, s), x.values, s);
}

Operand lower_half(const mx::array& x, mx::Stream s) {
  const auto weights = mx::where(square_mask(mx::equal, x, s), mx::array(0.5, x.dtype()),
                                 mx::array(1.0, x.dtype()), s);
  return {mx::multiply(x, weights, s), Triangle::kLower};
}

mx::array scaled(const mx::array& x, double factor, mx::Stream s) {
  return mx::multiply(x, mx::array(factor, x.dtype()), s);
}

mx::array plus_transpose(const mx::array& x, mx::Stream s) {
  return mx::add(x, transposed(x, s), s);
}

}  // namespace mlx_cholesky
