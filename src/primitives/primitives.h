// The primitives under every public function, as functions that add a node to MLX's graph.
//
// The set is closed under differentiation: each derivative is written with these, with the helpers
// of graph/, and with elementwise operations. So transformations nest to any depth, and no product
// goes through mx::matmul, which may round its operands to TF32.
//
// Operands are stacks of matrices of one floating-point type, and their batch axes broadcast.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "graph/shapes.h"

namespace mlx_cholesky {

// L L^T = A, from A's lower triangle. Returns {L}, or {L, info}.
Arrays factor(const mx::array& a, bool with_info, mx::Stream s);

// The derivatives of L = `factor`, for an A that is symmetric.
mx::array factor_tangent(const mx::array& factor, const mx::array& tangent, mx::Stream s);
mx::array factor_gradient(const mx::array& a, const mx::array& factor, const mx::array& cotangent,
                          mx::Stream s);

// cpu::retry_factor on {A, L, info}, whose L and info nothing else may use. Returns {L, info}.
Arrays retry_factor(const Arrays& first, mx::Stream work, mx::Stream cpu);

// The factor of C - B^T A^-1 B, given as `complement`, whose last pivot has the slack of that of
// [A B; B^T C].
mx::array factor_complement(const mx::array& complement, const mx::array& b, const mx::array& c,
                            mx::Stream s);

// L L^T = A + added I, where `added` is the first of 0, jitter, 10 jitter, ... that succeeds.
// `jitter` is (..., 1, 1), and `tries` does not count the 0. Returns {L, added}.
Arrays factor_with_jitter(const mx::array& a, const mx::array& jitter, int tries, mx::Stream s);

// F F^T ~ A, with diagonal pivoting. A negative `tol` means the default rule. Returns
// {F, pivots, rank}.
Arrays factor_with_pivots(const mx::array& a, int max_rank, double tol, mx::Stream s);

// The lower R with R R^T = L L^T + V V^T, or L L^T - V V^T. A missing L is zero.
mx::array update(const std::optional<mx::array>& l, const mx::array& v, bool downdate,
                 mx::Stream s);

// The factor [L11 0; L21 L22], or NaN if L22 is. With `v`, L22 is first updated by that.
mx::array bordered(const mx::array& l11, const mx::array& l21, const mx::array& l22,
                   const std::optional<mx::array>& v, mx::Stream s);

// {Q, R}, for an A that is not wide.
std::pair<mx::array, mx::array> thin_qr(const mx::array& a, mx::Stream s);

// The shortest X that minimizes |A X - B|^2 + ridge |X|^2. `ridge` is (..., 1, 1).
mx::array least_squares(const mx::array& a, const mx::array& b,
                        const std::optional<mx::array>& ridge, mx::Stream s);

// A^-1 B, for a triangular A. The second form takes A's diagonal to be ones.
mx::array solve(const Operand& a, const mx::array& b, mx::Stream s);
mx::array solve_unit(const Operand& a, const mx::array& b, mx::Stream s);

// L^-1, where L is the lower triangle of `l`.
mx::array invert(const mx::array& l, mx::Stream s);

// (L L^T)^-1, exactly symmetric.
mx::array inverse_from_factor(const mx::array& l, mx::Stream s);

// The named triangle of A B, with zeros elsewhere.
mx::array multiply(const Operand& a, const Operand& b, Triangle result, mx::Stream s);

// The named triangle, which is not kUpper, of S + sign A B. It takes over S's buffer if nothing
// else needs that.
mx::array add_product(const mx::array& addend, int sign, const Operand& a, const Operand& b,
                      Triangle result, mx::Stream s);

// D^T diag(weights) D, where D is X less the row `center` in each row. `weights` is a column.
mx::array weighted_gram(const mx::array& x, const std::optional<mx::array>& weights,
                        const std::optional<mx::array>& center, mx::Stream s);

// Two operands whose product is sum_like(A B, primal), without a product for each batch entry.
// Where `primal` was broadcast, neither `a` nor `b` may be.
std::pair<Operand, Operand> merge_like(const Operand& a, const Operand& b, const mx::array& primal,
                                       mx::Stream s);

// The triangle of that product which `primal` names, as its gradient. A failed matrix adds nothing
// where it is not `used`.
mx::array multiply_like(const Operand& a, const Operand& b, const Operand& primal,
                        const mx::array& used, mx::Stream s);

// log det (L L^T), as (..., 1, 1).
mx::array log_determinant(const mx::array& l, mx::Stream s);

// The logarithm of the normal density at the columns `x`, as (..., 1, 1). `mean` has one row or n.
mx::array log_density(const mx::array& x, const mx::array& mean, const mx::array& cov,
                      mx::Stream s);
mx::array log_density_from_factor(const mx::array& x, const mx::array& mean, const mx::array& l,
                                  mx::Stream s);

// |L^-1 (x - mean)|^2 for each column, as one row. `mean` may have one row, or one column. This has
// no derivative.
mx::array squared_distances(const mx::array& l, const mx::array& x, const mx::array& mean,
                            mx::Stream s);

}  // namespace mlx_cholesky
