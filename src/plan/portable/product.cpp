// Products: thin ones, of small matrices, in tiles, or by split-K where the sums are long.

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

// Whether 32 bits can index so many columns of a view.
bool is_compact(const View& view, int64_t cols) {
  return std::abs(view.row_stride) * view.rows + std::abs(view.col_stride) * cols < int64_t{1}
                                                                                        << 31;
}

// gemm_thin loads both operands for nearly every multiply-add, so it suits a vector, or a product
// that would fill little of the block or the tiles that held it.
bool suits_thin(const Product& p) {
  const int64_t rows = p.c.rows, cols = p.c.cols, depth = p.a.cols;
  if (!is_compact(p.a, depth) || !is_compact(p.b, depth) || depth > kDotsDepth ||
      p.batch.count * rows * cols > kMostFlatThreads / kLanes) {
    return false;
  }
  if (std::min(rows, cols) == 1) return true;
  if (std::max({rows, cols, depth}) <= kBlock) {
    const int side = Record<GemmSmallArguments>::side(p);
    return 6 * rows * cols * std::max<int64_t>(depth, 4) <= lanes_for(side) * side * side;
  }
  if (depth > 2 * kTile) return rows * cols <= 16;
  return 4 * rows * cols <= ceil_div(rows, kTile) * ceil_div(cols, kTile) * kTileArea;
}

// Lanes share a sum where its terms are close in memory, or where the GPU would else be idle.
void multiply_thin(Plan& plan, const Product& p) {
  constexpr int64_t kBusyThreads = 1 << 18;
  const bool are_close = std::abs((p.c.rows >= p.c.cols ? p.a : p.b).col_stride) <= 8;
  const int64_t for_memory = are_close ? p.a.cols / 16 : 1;
  const int64_t for_work =
      std::min<int64_t>(kBusyThreads / (p.batch.count * p.c.rows * p.c.cols), p.a.cols / 8);
  const auto lanes =
      static_cast<unsigned>(std::clamp<int64_t>(std::max(for_memory, for_work), 1, kLanes));
  plan.add(GemmThinArguments{p.batch, p.a, p.b, p.s, p.c, p.sign, p.mirrored,
                             static_cast<int>(std::bit_width(lanes)) - 1});
}

bool fits_gram_kernel(const Product& p) {
  return p.a.rows <= kMostGramRows && p.a.cols > 0 && is_compact(p.a, kDotsDepth) &&
         p.batch.count * ceil_div(p.a.cols, kTile) < 1 << 30;
}

// S + sign D diag(weights) D^T, where D is A less `center`. The sums are as long as leaves enough
// of them to fill a GPU, but their results take at most an eighth of D's memory.
void multiply_gram(Plan& plan, const Product& p, const View& weights, const View& center) {
  constexpr int64_t kBusySimdgroups = 8192;
  const int depth = static_cast<int>(
      std::clamp<int64_t>(ceil_div(p.batch.count * p.a.cols, kBusySimdgroups * kLanes) * kLanes,
                          8 * Record<GramArguments>::width(p.a.rows), kDotsDepth));
  if (p.a.cols <= depth) {
    return plan.add(
        GramArguments{p.batch, p.a, weights, center, p.s, p.c, p.sign, p.mirrored, depth});
  }
  sum_partials(plan, p, depth, [&](const View& partials) {
    plan.add(GramArguments{p.batch, p.a, weights, center, {}, partials, 1, false, depth});
  });
}

}  // namespace

// One float32 sum of millions of terms would lose three digits, and keep one threadgroup busy. So
// its terms are split, and the partial sums are taken side by side and added up in a tree.
SplitK split_k(const Product& p) {
  const int least = std::min(p.c.rows, p.c.cols);
  // A thin result would leave most of a tile empty, so even a short sum is better off as dots.
  if (least <= kDotsRows || std::max(p.c.rows, p.c.cols) <= kBlock) {
    return {.is_thin = true, .pays = p.a.cols > 2 * kTile, .depth = kDotsDepth};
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
  const bool is_gram = is_same(p.a, p.b) && is_full(p.a) && !p.c.above && p.c.diagonal == 0 &&
                       p.a.cols > kBlock && fits_gram_kernel(p);
  // A Gram matrix of up to four rows would be mostly padding in a fragment.
  if (suits_thin(p) && !(is_gram && p.a.rows > 4)) return multiply_thin(plan, p);
  if (is_gram) return multiply_gram(plan, p, {}, {});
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

// Beyond that kernel, D and its weighted twin need memory, so the rows take turns. A turn has as
// many entries as X, within limits.
void schedule(Plan& plan, const Gram& p) {
  const int m = p.x.rows, n = p.x.cols;
  Product product{.batch = p.batch,
                  .a = transposed(p.x),
                  .b = transposed(p.x),
                  .c = lower(p.c),
                  .mirrored = true};
  if (m == 0) return schedule(plan, product);
  if (fits_gram_kernel(product))
    return multiply_gram(plan, product, transposed(p.weights), transposed(p.center));

  int64_t entries = int64_t{m} * n;
  for (int axis = 0; axis < p.batch.axes; ++axis)
    entries *= p.x.batch_strides[axis] ? p.batch.shape[axis] : 1;
  const int64_t turn =
      ceil_div(std::clamp<int64_t>(entries, 1 << 18, 1 << 24), p.batch.count * n * kTile) * kTile;
  for (int64_t top = 0; top < m; top += turn, product.s = product.c) {
    const int count = static_cast<int>(std::min(turn, m - top));
    const auto rows = [&](const View& view) {
      return view.rows > 0 ? submatrix(repeated(view, m, n), static_cast<int>(top), 0, count, n)
                           : View{};
    };
    const auto deviations = [&](const char* name, const View& weights) {
      const View d = plan.add_scratch(name, p.batch, count, n);
      plan.add(DifferenceArguments{p.batch, rows(p.x), rows(p.center), {}, d, weights});
      return transposed(d);
    };
    product.b = p.center.rows > 0 ? deviations("deviations", {}) : transposed(rows(p.x));
    product.a = p.weights.rows > 0 ? deviations("weighted", rows(p.weights)) : product.b;
    schedule(plan, product);
  }
}

}  // namespace mlx_cholesky::plan
