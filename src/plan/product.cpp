// Products: of small matrices, in tiles, or in parts where the sums are long.

#include <limits>
#include <stdexcept>

#include "plan/records/add_parts.h"
#include "plan/records/dots.h"
#include "plan/records/gemm.h"
#include "plan/records/gemm_small.h"
#include "plan/tuned/tuned.h"

namespace mlx_cholesky::plan {

namespace {

// Reverses the axes that run backwards through memory, as an upper solve's do, since steel's loader
// reads forwards. Each axis belongs to several views, which must all turn with it.
Product turned_forwards(Product p) {
  const auto turn_columns = [](View& view) { view = transposed(upside_down(transposed(view))); };
  for (View* view : {&p.a, &p.b, &p.s, &p.c}) *view = simplified(*view);
  const bool has_full_result = is_full(p.s) && is_full(p.c) && !p.mirrored;
  if (p.a.row_stride == -1 && is_full(p.a) && has_full_result) {
    for (View* view : {&p.a, &p.s, &p.c}) *view = upside_down(*view);
  }
  if (p.b.row_stride == -1 && is_full(p.b) && has_full_result) {
    p.b = upside_down(p.b);
    for (View* view : {&p.s, &p.c}) turn_columns(*view);
  }
  if ((p.a.col_stride == -1 || p.b.col_stride == -1) && p.a.col_stride != 1 &&
      p.b.col_stride != 1 && is_full(p.a) && is_full(p.b)) {
    for (View* view : {&p.a, &p.b}) turn_columns(*view);
  }
  return p;
}

// Room for `count` matrices like C, one below the other, as a view of the first.
View stacked_parts(Plan& plan, const std::string& name, const Product& p, int64_t count) {
  if (count * p.c.rows > std::numeric_limits<int>::max()) {
    throw std::length_error("[mlx_cholesky] The product is too large for a GPU.");
  }
  View parts = plan.add_scratch(name, p.batch, static_cast<int>(count * p.c.rows), p.c.cols);
  parts.rows = p.c.rows;
  return parts;
}

// One float32 sum of millions of terms would lose three digits, and keep one threadgroup busy. So
// the parts are summed side by side, and then added up in a tree.
void multiply_in_parts(Plan& plan, const Product& p, int depth) {
  const bool is_thin = std::min(p.c.rows, p.c.cols) <= chol::kDotsSide ||
                       std::max(p.c.rows, p.c.cols) <= chol::kBlock;
  int count = static_cast<int>(pieces(p.a.cols, is_thin ? chol::kDotsDepth : depth));
  View parts = stacked_parts(plan, "parts", p, count);
  if (is_thin) {
    plan.add(chol::DotsArguments{p.batch, p.a, p.b, parts});
  } else {
    View wanted = parts;
    wanted.diagonal = p.c.diagonal;
    wanted.above = p.c.above;
    plan.add(chol::GemmArguments{
        .batch = p.batch, .a = p.a, .b = p.b, .c = wanted, .sign = 1, .part_depth = depth});
  }
  for (int level = 1; count > chol::kPartsAtOnce; ++level) {
    const int fewer = static_cast<int>(pieces(count, chol::kPartsAtOnce));
    const View sums = stacked_parts(plan, "sums " + std::to_string(level), p, fewer);
    plan.add(chol::AddPartsArguments{
        .batch = p.batch, .parts = parts, .c = sums, .count = count, .sign = 1});
    parts = sums;
    count = fewer;
  }
  plan.add(chol::AddPartsArguments{p.batch, parts, p.s, p.c, count, p.sign, p.mirrored});
}

}  // namespace

void schedule(Plan& plan, const Product& problem) {
  const Product p = turned_forwards(problem);
  if (tuned::multiply(plan, p)) return;
  const int side = std::max({p.c.rows, p.c.cols, p.a.cols});
  // Parts this deep take at most a quarter of the larger operand's memory.
  const int64_t depth =
      chol::kDotsDepth * pieces(4L * std::min(p.c.rows, p.c.cols), chol::kDotsDepth);
  if (side <= chol::kBlock) {
    plan.add(
        chol::GemmSmallArguments{p.batch, p.a, p.b, p.s, p.c, p.sign, lanes_for(side), p.mirrored});
  } else if (p.a.cols > depth) {
    multiply_in_parts(plan, p, static_cast<int>(depth));
  } else {
    plan.add(chol::GemmArguments{p.batch, p.a, p.b, p.s, p.c, p.sign, p.mirrored});
  }
}

}  // namespace mlx_cholesky::plan
