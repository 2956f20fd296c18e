// Products: of small matrices, in tiles, or by split-K where the sums are long.

#include <limits>
#include <stdexcept>

#include "plan/portable/product_records.h"
#include "plan/routes.h"

namespace mlx_cholesky::plan {

namespace {

// Room for `count` matrices like C, one below the other, as a view of the first.
View stacked_partials(Plan& plan, const std::string& name, const Product& p, int64_t count) {
  if (count * p.c.rows > std::numeric_limits<int>::max()) {
    throw std::length_error("[mlx_cholesky] The product is too large for a GPU.");
  }
  View partials = plan.add_scratch(name, p.batch, static_cast<int>(count * p.c.rows), p.c.cols);
  partials.rows = p.c.rows;
  return partials;
}

// One float32 sum of millions of terms would lose three digits, and keep one threadgroup busy. So
// its terms are split, and the partial sums are taken side by side and added up in a tree.
void multiply_split_k(Plan& plan, const Product& p, int depth) {
  const bool is_thin =
      std::min(p.c.rows, p.c.cols) <= kDotsSide || std::max(p.c.rows, p.c.cols) <= kBlock;
  int count = static_cast<int>(ceil_div(p.a.cols, is_thin ? kDotsDepth : depth));
  View partials = stacked_partials(plan, "partials", p, count);
  if (is_thin) {
    plan.add(DotsArguments{p.batch, p.a, p.b, partials});
  } else {
    View wanted = partials;
    wanted.diagonal = p.c.diagonal;
    wanted.above = p.c.above;
    plan.add(GemmArguments{
        .batch = p.batch, .a = p.a, .b = p.b, .c = wanted, .sign = 1, .split_depth = depth});
  }
  for (int level = 1; count > kPartialsAtOnce; ++level) {
    const int fewer = static_cast<int>(ceil_div(count, kPartialsAtOnce));
    const View sums = stacked_partials(plan, "sums " + std::to_string(level), p, fewer);
    plan.add(SplitKSumArguments{
        .batch = p.batch, .partials = partials, .c = sums, .count = count, .sign = 1});
    partials = sums;
    count = fewer;
  }
  plan.add(SplitKSumArguments{p.batch, partials, p.s, p.c, count, p.sign, p.mirrored});
}

}  // namespace

void portable::multiply(Plan& plan, const Product& p) {
  const int side = std::max({p.c.rows, p.c.cols, p.a.cols});
  // Partial sums this deep take at most a quarter of the larger operand's memory.
  const int64_t depth = kDotsDepth * ceil_div(4L * std::min(p.c.rows, p.c.cols), kDotsDepth);
  if (side <= kBlock) {
    plan.add(GemmSmallArguments{p.batch, p.a, p.b, p.s, p.c, p.sign, p.mirrored});
  } else if (p.a.cols > depth) {
    multiply_split_k(plan, p, static_cast<int>(depth));
  } else {
    plan.add(GemmArguments{p.batch, p.a, p.b, p.s, p.c, p.sign, p.mirrored});
  }
}

}  // namespace mlx_cholesky::plan
