// Products: of small matrices, in tiles, or by split-K where the sums are long.

#include <limits>
#include <stdexcept>

#include "plan/portable/product.h"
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

}  // namespace

// One float32 sum of millions of terms would lose three digits, and keep one threadgroup busy. So
// its terms are split, and the partial sums are taken side by side and added up in a tree.
SplitK split_k(const Product& p) {
  const int least = std::min(p.c.rows, p.c.cols);
  // A thin result would leave most of a tile empty, so even a short sum is better off as dots.
  if (least <= kDotsRows || std::max(p.c.rows, p.c.cols) <= kBlock) {
    // With many rows, that repays the second dispatch at any depth.
    const bool is_tall = p.c.cols <= kDotsCols && p.batch.count * p.c.rows >= 1 << 16;
    return {.is_thin = true, .pays = p.a.cols > (is_tall ? 0 : 2 * kTile), .depth = kDotsDepth};
  }
  // Partial sums this deep take at most a quarter of the larger operand's memory.
  const int64_t depth = kDotsDepth * ceil_div(4L * least, kDotsDepth);
  return {.pays = p.a.cols > depth, .depth = static_cast<int>(std::min<int64_t>(depth, p.a.cols))};
}

void sum_partials(Plan& plan, const Product& p, int depth,
                  const std::function<void(const View&)>& make) {
  int count = static_cast<int>(ceil_div(p.a.cols, depth));
  View partials = stacked_partials(plan, "partials", p, count);
  View wanted = partials;
  wanted.diagonal = p.c.diagonal;
  wanted.above = p.c.above;
  make(wanted);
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

void portable::multiply(Plan& plan, const Product& p) {
  const GemmArguments tiled{p.batch, p.a, p.b, p.s, p.c, p.sign, p.mirrored, p.partial_depth};
  if (p.partial_depth > 0) return plan.add(tiled);
  if (std::max({p.c.rows, p.c.cols, p.a.cols}) <= kBlock) {
    return plan.add(GemmSmallArguments{p.batch, p.a, p.b, p.s, p.c, p.sign, p.mirrored});
  }
  const SplitK split = split_k(p);
  if (!split.pays) return plan.add(tiled);
  sum_partials(plan, p, split.depth, [&](const View& partials) {
    if (split.is_thin) return plan.add(DotsArguments{p.batch, p.a, p.b, partials});
    multiply(plan,
             {.batch = p.batch, .a = p.a, .b = p.b, .c = partials, .partial_depth = split.depth});
  });
}

}  // namespace mlx_cholesky::plan
