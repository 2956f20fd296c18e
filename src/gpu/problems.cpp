// States each operation as a problem for the planner.

#include "gpu/problems.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "gpu/operation.h"
#include "metal/common/rules.h"
#include "plan/views.h"

namespace mlx_cholesky::gpu {

namespace {

// Rounded down, so that a float exceeds the result just when it exceeds `tol`.
float tolerance_for(double tol) {
  if (tol < 0) return -1;
  const auto nearest = static_cast<float>(std::min<double>(tol, std::numeric_limits<float>::max()));
  return nearest > tol ? std::nextafter(nearest, 0.0f) : nearest;
}

plan::View triangle_of(const plan::View& view, Triangle triangle) {
  if (triangle == Triangle::kFull) return view;
  return triangle == Triangle::kUpper ? plan::upper(view) : plan::lower(view);
}

// B^T. Where that is A, as in a Gram matrix, it gets A's buffer, so that a planner can tell.
plan::View second_operand(const Operation& op, const mx::array& a, const mx::array& b,
                          Triangle triangle) {
  const plan::View view = plan::transposed(triangle_of(op.input(1), triangle));
  plan::View twin = view;
  twin.buffer = op.input(0).buffer;
  const bool shares = a.data_shared_ptr() == b.data_shared_ptr() && a.offset() == b.offset();
  return shares && plan::is_same(twin, op.input(0)) ? twin : view;
}

}  // namespace

std::string_view backend() {
  return MLX_CHOLESKY_BACKEND;
}

void factor(const mx::array& a, const mx::array& corner, int64_t order, mx::array& l,
            mx::array* info, mx::Stream stream) {
  Operation op({a, corner}, info ? std::vector{&l, info} : std::vector{&l}, stream);
  if ((info ? *info : l).size() == 0) return;
  const int last = l.shape(-1) - 1;
  const chol::Slack slack{last < 0 ? plan::View{} : plan::submatrix(op.input(1), last, last, 1, 1),
                          chol::pivot_slack(order, std::numeric_limits<float>::epsilon())};
  op.run(plan::Factor{op.batch(), op.input(0), op.output(), info ? op.output(1) : plan::View{},
                      slack});
}

void factor_with_jitter(const mx::array& a, const mx::array& jitter, int tries, mx::array& l,
                        mx::array& added, mx::Stream stream) {
  Operation op({a, jitter}, {&l, &added}, stream);
  if (added.size() == 0) return;
  op.run(plan::JitteredFactor{
      {op.batch(), op.input(0), op.output()}, op.input(1), tries, op.output(1)});
}

void factor_gradient(const mx::array& l, const mx::array& cotangent, mx::array& g,
                     mx::Stream stream) {
  Operation op({l, cotangent}, {&g}, stream);
  if (g.size() > 0) op.run(plan::FactorGradient{op.batch(), op.input(0), op.input(1), op.output()});
}

void solve(const mx::array& a, Triangle triangle, bool unit_diagonal, const mx::array& b,
           mx::array& x, mx::Stream stream) {
  Operation op({a, b}, {&x}, stream);
  if (x.size() == 0) return;
  op.run(plan::Solve{op.batch(), op.input(0), op.input(1), op.output(),
                     triangle == Triangle::kUpper, unit_diagonal});
}

void invert(const mx::array& l, mx::array& w, mx::Stream stream) {
  Operation op({l, mx::array({1.0f}, mx::Shape{1, 1})}, {&w}, stream);
  op.keep_input(1);
  if (w.size() > 0) op.run(plan::Invert{op.batch(), op.input(0), op.input(1), op.output()});
}

void multiply(const mx::array& a, Triangle a_triangle, const mx::array& b, Triangle b_triangle,
              mx::array& c, Triangle c_triangle, mx::Stream stream) {
  Operation op({a, b}, {&c}, stream);
  if (c.size() == 0) return;
  op.run(plan::Product{.batch = op.batch(),
                       .a = triangle_of(op.input(0), a_triangle),
                       .b = second_operand(op, a, b, b_triangle),
                       .c = triangle_of(op.output(), c_triangle),
                       .mirrored = c_triangle == Triangle::kMirrored});
}

void add_product(const mx::array& s, int sign, const mx::array& a, Triangle a_triangle,
                 const mx::array& b, Triangle b_triangle, mx::array& c, Triangle c_triangle,
                 mx::Stream stream) {
  const bool in_place =
      s.is_donatable() && s.flags().row_contiguous && s.shape() == c.shape() && c.size() > 0;
  if (in_place) c.copy_shared_buffer(s);
  Operation op(in_place ? std::vector{a, b} : std::vector{a, b, s}, {&c}, stream);
  if (c.size() == 0) return;
  op.run(plan::Product{.batch = op.batch(),
                       .a = triangle_of(op.input(0), a_triangle),
                       .b = second_operand(op, a, b, b_triangle),
                       .s = triangle_of(in_place ? op.output() : op.input(2), c_triangle),
                       .c = triangle_of(op.output(), c_triangle),
                       .sign = static_cast<float>(sign),
                       .mirrored = c_triangle == Triangle::kMirrored});
}

void gram(const mx::array& x, const mx::array& weights, const mx::array& center, mx::array& c,
          mx::Stream stream) {
  Operation op({x, weights, center}, {&c}, stream);
  if (c.size() > 0)
    op.run(plan::Gram{op.batch(), op.input(0), op.input(1), op.input(2), op.output()});
}

void any_entry(const mx::array& x, mx::array& flag, mx::Stream stream) {
  Operation op({x}, {&flag}, stream);
  if (flag.size() > 0) op.run(plan::AnyEntry{op.batch(), op.input(0), op.output()});
}

void drop_unused(const mx::array& used, const mx::array& x, mx::array& c, mx::Stream stream) {
  const bool in_place = c.data_shared_ptr() != nullptr;
  Operation op(in_place ? std::vector{used} : std::vector{used, x}, {&c}, stream);
  if (c.size() == 0) return;
  op.run(
      plan::DropUnused{op.batch(), op.input(0), in_place ? op.output() : op.input(1), op.output()});
}

void log_determinant(const mx::array& l, mx::array& value, mx::Stream stream) {
  Operation op({l}, {&value}, stream);
  if (value.size() > 0) op.run(plan::LogDeterminant{op.batch(), op.input(0), op.output()});
}

void log_density(const mx::array& diagonal, const mx::array& z, const mx::array& deviation,
                 mx::array& value, mx::Stream stream) {
  Operation op({diagonal, z, deviation}, {&value}, stream);
  if (value.size() == 0) return;
  op.run(plan::LogDensity{op.batch(), op.input(0), op.input(1), op.input(2), op.output()});
}

void density_gradient(const mx::array& l, const mx::array& alpha, const mx::array& weight,
                      mx::array& g, mx::Stream stream) {
  Operation op({l, alpha, weight}, {&g}, stream);
  if (g.size() == 0) return;
  op.run(plan::DensityGradient{op.batch(), op.input(0), op.input(1), op.input(2), op.output()});
}

void update(const mx::array* l, const mx::array& v, bool downdate, mx::array& out,
            mx::Stream stream) {
  Operation op(l ? std::vector{v, *l} : std::vector{v}, {&out}, stream);
  if (out.size() == 0) return;
  op.run(plan::Update{op.batch(), l ? op.input(1) : plan::View{}, op.input(0), op.output(),
                      downdate ? -1.0f : 1.0f});
}

void border(const std::vector<mx::array>& blocks, mx::array& l, mx::Stream stream) {
  Operation op(blocks, {&l}, stream);
  if (l.size() == 0) return;
  op.run(plan::Border{op.batch(), op.input(0), op.input(1), op.input(2),
                      blocks.size() > 3 ? op.input(3) : plan::View{}, op.output()});
}

void distances(const mx::array& l, const mx::array& x, const mx::array& mean, mx::array& squares,
               mx::Stream stream) {
  Operation op({l, x, mean}, {&squares}, stream);
  if (squares.size() == 0) return;
  const auto each = [&](int i) {
    return plan::repeated(op.input(i), l.shape(-1), squares.shape(-1));
  };
  op.run(plan::Distances{op.batch(), op.input(0), each(1), each(2), op.output()});
}

void pivoted(const mx::array& a, double tol, mx::array& factor, mx::array& pivots, mx::array& rank,
             mx::Stream stream) {
  Operation op({a}, {&factor, &pivots, &rank}, stream);
  if (rank.size() == 0) return;
  op.run(plan::Pivoted{op.batch(), op.input(0), tolerance_for(tol), op.output(), op.output(1),
                       op.output(2)});
}

}  // namespace mlx_cholesky::gpu
