// States each operation as a problem for the planner.

#include "gpu.h"

#include <limits>

#include "gpu/operation.h"
#include "metal/rules.h"
#include "plan/views.h"

namespace mlx_cholesky::gpu {

namespace {

plan::View scratch_info(Operation& op) {
  return op.plan().add_scratch("info", op.batch(), 1, 1);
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
  op.run(plan::Factor{op.batch(), op.input(0), op.output(), info ? op.output(1) : scratch_info(op),
                      slack});
}

void factor_with_jitter(const mx::array& a, const mx::array& jitter, int tries, mx::array& l,
                        mx::array& added, mx::Stream stream) {
  Operation op({a, jitter}, {&l, &added}, stream);
  if (added.size() == 0) return;
  op.run(plan::JitteredFactor{
      {op.batch(), op.input(0), op.output(), scratch_info(op)}, op.input(1), tries, op.output(1)});
}

void solve(const mx::array& a, Part triangle, bool unit_diagonal, const mx::array& b, mx::array& x,
           mx::Stream stream) {
  Operation op({a, b}, {&x}, stream);
  if (x.size() == 0) return;
  op.run(plan::Solve{op.batch(), op.input(0), op.input(1), op.output(), triangle == Part::kUpper,
                     unit_diagonal});
}

void invert(const mx::array& l, mx::array& w, mx::Stream stream) {
  Operation op({l, mx::array({1.0f}, mx::Shape{1, 1})}, {&w}, stream);
  op.keep_input(1);
  if (w.size() > 0) op.run(plan::Invert{op.batch(), op.input(0), op.input(1), op.output()});
}

void multiply(const mx::array& a, Part a_part, const mx::array& b, Part b_part, mx::array& c,
              Part c_part, mx::Stream stream) {
  Operation op({a, b}, {&c}, stream);
  if (c.size() == 0) return;
  op.run(plan::Product{.batch = op.batch(),
                       .a = part_of(op.input(0), a_part),
                       .b = plan::transposed(part_of(op.input(1), b_part)),
                       .c = part_of(op.output(), c_part),
                       .mirrored = c_part == Part::kMirrored});
}

void add_product(const mx::array& s, int sign, const mx::array& a, Part a_part, const mx::array& b,
                 Part b_part, mx::array& c, Part c_part, mx::Stream stream) {
  const bool in_place =
      s.is_donatable() && s.flags().row_contiguous && s.shape() == c.shape() && c.size() > 0;
  if (in_place) c.copy_shared_buffer(s);
  Operation op(in_place ? std::vector{a, b} : std::vector{a, b, s}, {&c}, stream);
  if (c.size() == 0) return;
  op.run(plan::Product{.batch = op.batch(),
                       .a = part_of(op.input(0), a_part),
                       .b = plan::transposed(part_of(op.input(1), b_part)),
                       .s = part_of(in_place ? op.output() : op.input(2), c_part),
                       .c = part_of(op.output(), c_part),
                       .sign = static_cast<float>(sign),
                       .mirrored = c_part == Part::kMirrored});
}

}  // namespace mlx_cholesky::gpu
