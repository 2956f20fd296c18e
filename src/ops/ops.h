// The public operations. Each validates its arguments and adds nodes to MLX's graph; none
// evaluates. docs/api.md has the contract.
#pragma once

#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <variant>

#include "primitives/primitives.h"

namespace mlx_cholesky {

// A number takes the type of the matrices that it goes with, at their full precision.
using ArrayOrNumber = std::variant<mx::array, double>;

// ops/factors.cpp

mx::array cholesky(const mx::array& a, bool upper, mx::Stream s);
std::pair<mx::array, mx::array> cholesky_retry(const mx::array& a, const mx::array& l,
                                               const mx::array& info, bool upper,
                                               mx::StreamOrDevice work, mx::Stream cpu);
std::pair<mx::array, mx::array> cholesky_ex(const mx::array& a, bool upper, mx::Stream s);
std::pair<mx::array, mx::array> cholesky_jitter(const mx::array& a, bool upper,
                                                const ArrayOrNumber& jitter, int64_t max_tries,
                                                mx::Stream s);
std::tuple<mx::array, mx::array, mx::array> pivoted_cholesky(const mx::array& a,
                                                             std::optional<int64_t> max_rank,
                                                             std::optional<double> tol,
                                                             mx::Stream s);
std::pair<mx::array, mx::array> cholesky_qr(const mx::array& a, mx::Stream s);

// ops/updates.cpp

mx::array cholesky_update(const mx::array& l, const mx::array& v, bool downdate, bool upper,
                          mx::Stream s);
mx::array triangularize(const mx::array& m, mx::Stream s);
mx::array cholesky_append(const mx::array& l, const mx::array& b, const mx::array& c, bool upper,
                          mx::Stream s);
mx::array cholesky_delete(const mx::array& l, int64_t index, bool upper, mx::Stream s);

// ops/solves.cpp

mx::array solve_triangular(const mx::array& a, const mx::array& b, bool upper, bool unit_diagonal,
                           mx::Stream s);
mx::array cholesky_solve(const mx::array& l, const mx::array& b, bool upper, mx::Stream s);
mx::array tri_inv(const mx::array& a, bool upper, mx::Stream s);
mx::array cholesky_inv(const mx::array& l, bool upper, mx::Stream s);
mx::array solve_spd(const mx::array& a, const mx::array& b, bool upper, mx::Stream s);
mx::array inv_spd(const mx::array& a, bool upper, mx::Stream s);
mx::array lstsq(const mx::array& a, const mx::array& b, const ArrayOrNumber& ridge, mx::Stream s);

// ops/densities.cpp

mx::array cholesky_logdet(const mx::array& l, mx::Stream s);
mx::array logdet_spd(const mx::array& a, bool upper, mx::Stream s);
mx::array gaussian_logpdf(const mx::array& x, const ArrayOrNumber& mean,
                          const std::optional<mx::array>& cov,
                          const std::optional<mx::array>& factor, bool upper, mx::Stream s);

// ops/products.cpp

mx::array gram(const mx::array& x, const std::optional<mx::array>& weights,
               const std::optional<mx::array>& center, mx::Stream s);
mx::array true_matmul(const mx::array& a, const mx::array& b, mx::Stream s);
// S + sign A B, for mlx_cholesky.distributed.
mx::array add_full_product(const mx::array& addend, const mx::array& a, const mx::array& b,
                           int sign, mx::Stream s);

}  // namespace mlx_cholesky
